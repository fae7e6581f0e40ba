"""What tests took from `tvm.testing`. The fixtures `target` and `dev` are in `pytest_plugin.py`.

pytest is imported only by the functions that need it, since scripts use the others too.
"""

import importlib.util
import os
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from relay_lite import runtime
from relay_lite.errors import ArgumentError, UnsupportedError
from relay_lite.ir.types import TensorType


def _pytest() -> Any:
    if importlib.util.find_spec("pytest") is None:
        raise UnsupportedError("this part of tvm.testing needs pytest: pip install pytest")
    return importlib.import_module("pytest")


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """Like numpy's, but the shapes must be equal too."""
    actual, desired = np.asarray(actual), np.asarray(desired)
    if actual.shape != desired.shape:
        raise AssertionError(f"the shape is {actual.shape}, but should be {desired.shape}")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol)


def _tested_targets() -> list[str]:
    listed = os.environ.get("TVM_TEST_TARGETS") or "llvm;cuda;opencl"
    return list(filter(None, map(str.strip, listed.split(";"))))


def device_enabled(target: str) -> bool:
    """Whether tests should use this kind of target, and this machine has a device for it."""
    if not isinstance(target, str):
        raise ArgumentError(f"expected a target as a string, got {type(target).__name__}")
    kind = target.partition(" ")[0]
    is_tested = any(each.partition(" ")[0] == kind for each in _tested_targets())
    return is_tested and runtime.enabled(kind) and runtime.device(kind).exist


def enabled_targets() -> list[tuple[str, runtime.Device]]:
    return [(each, runtime.device(each)) for each in _tested_targets() if device_enabled(each)]


def parameter(
    *values: Any, ids: Sequence[str] | None = None, by_dict: Mapping[str, Any] | None = None
) -> Any:
    """A fixture, named by the variable that holds it. A test that uses it runs on each value."""
    if by_dict is not None:
        values, ids = tuple(by_dict.values()), list(by_dict)
    return _pytest().fixture(params=values, ids=ids, scope="session")(lambda request: request.param)


def parameters(*value_sets: Sequence[Any], ids: Sequence[str] | None = None) -> list[Any]:
    """Several fixtures that vary together: each set has a value for each of them."""
    group = Together(value_sets, ids)

    def member(position: int) -> Any:
        def value(request: Any) -> Any:
            return request.param

        vars(value)["together"] = group, position
        return _pytest().fixture(value)

    return [member(position) for position, _ in enumerate(zip(*value_sets, strict=True))]


class Together:
    def __init__(self, value_sets: Sequence[Sequence[Any]], ids: Sequence[str] | None) -> None:
        self.value_sets, self.ids = value_sets, ids


def fixture(func: Any = None, *, cache_return_value: bool = False) -> Any:
    """Each test gets a value of its own, whatever `cache_return_value` is."""
    return _pytest().fixture(func)


def parametrize_targets(*args: Any) -> Any:
    """Runs a test on these targets. Used bare, it runs on each that is enabled."""
    return args[0] if len(args) == 1 and callable(args[0]) else _pytest().mark.targets(*args)


def exclude_targets(*args: str) -> Any:
    return _pytest().mark.excluded_targets(*args)


def known_failing_targets(*args: str) -> Any:
    return _pytest().mark.failing_targets(*args)


def _requiring(*kinds: str) -> Callable[..., Any]:
    def decorate(test: Any = None, **options: Any) -> Any:
        is_absent = not any(map(device_enabled, kinds))
        mark = _pytest().mark.skipif(is_absent, reason=f"needs {' or '.join(kinds)}")
        return mark if test is None else mark(test)

    return decorate


requires_llvm, requires_gpu = _requiring("llvm"), _requiring("cuda", "opencl")
requires_cuda, requires_opencl = _requiring("cuda"), _requiring("opencl")


# No target has these names, so their tests are skipped.
requires_cublas, requires_cudnn, requires_metal = map(_requiring, ("cublas", "cudnn", "metal"))
requires_nvptx, requires_rocm, requires_vulkan = map(_requiring, ("nvptx", "rocm", "vulkan"))
requires_tensorcore = _requiring("tensorcore")


def requires_x86(test: Any) -> Any:
    is_other = platform.machine().lower() not in ("x86_64", "amd64")
    return _pytest().mark.skipif(is_other, reason="needs x86-64")(test)


def skip_if_32bit(reason: str) -> Any:
    return _pytest().mark.skipif(sys.maxsize < 2**32, reason=reason)


def slow(test: Any) -> Any:
    is_skipped = os.environ.get("SKIP_SLOW_TESTS", "").lower() in ("1", "true", "yes")
    return _pytest().mark.skipif(is_skipped, reason="SKIP_SLOW_TESTS is set")(test)


def requires_package(*packages: str) -> Any:
    absent = [name for name in packages if importlib.util.find_spec(name) is None]
    return _pytest().mark.skipif(bool(absent), reason=f"needs {', '.join(absent)}")


def uses_gpu(test: Any) -> Any:
    """It only described a test that chooses its own targets."""
    return test


def normal_of_type(t: TensorType, scale: float = 1, mean: float = 0) -> Any:
    return np.asarray(np.random.normal(mean, scale, t.concrete_shape)).astype(t.dtype)


def main() -> NoReturn:
    """Runs pytest on the caller's file."""
    file = sys._getframe(1).f_code.co_filename
    sys.exit(_pytest().main([file, "-p", "relay_lite.compat.pytest_plugin", *sys.argv[1:]]))
