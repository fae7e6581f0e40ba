"""Loading a saved executable. The compiler is imported only if the saved code does not fit."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from relay_lite._progress import stage
from relay_lite.errors import ArgumentError, UnsupportedError
from relay_lite.graph_exec.backends.cpu.processor import host, processor_for
from relay_lite.graph_exec.executable import archive
from relay_lite.graph_exec.executable.archive import Contents
from relay_lite.graph_exec.executable.compiled import GraphImage, assign
from relay_lite.graph_exec.executable.container import ContainerReader
from relay_lite.graph_exec.executable.executable import Executable
from relay_lite.graph_exec.executable.source import ModuleSource
from relay_lite.runtime import devices
from relay_lite.runtime.devices import CPU, Device
from relay_lite.runtime.target import Target

if TYPE_CHECKING:
    from relay_lite.graph_exec.vm.machine import VirtualMachine

__all__ = ["load"]

_Functions = Mapping[str, Callable[..., Any]]


def load(
    path: str | os.PathLike[str],
    device: Device | Iterable[Device] | None = None,
    *,
    pyfuncs: _Functions | None = None,
) -> "Executable | VirtualMachine":
    """The executable that was saved there, ready to call. The file holds native code, so trust it
    as you would a library. `pyfuncs` are those of its module, which a file cannot hold."""
    if not isinstance(pyfuncs, Mapping | None):
        raise ArgumentError(f"pyfuncs must be a dict, not a {type(pyfuncs).__name__}")
    return callable_of(ContainerReader.of_file(path), device, pyfuncs or {})


def callable_of(
    reader: ContainerReader, device: Device | Iterable[Device] | None, pyfuncs: _Functions
) -> "Executable | VirtualMachine":
    contents = archive.read(reader, pyfuncs)
    loaded = restored(attrs.evolve(contents, library=None), devices.listed(device))
    if isinstance(loaded, Executable):
        return loaded
    from relay_lite.graph_exec.vm.machine import VirtualMachine

    return VirtualMachine(loaded, device)


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Any:
    """What `export_library` saved, whatever the file is called: a library, or a `vm.Executable`."""
    return restored(archive.read(ContainerReader.of_file(path), {}), [])


def unpickle(data: bytes | bytearray, pyfuncs: _Functions, on: list[Device]) -> Any:
    """Users' pickles name this function."""
    return restored(archive.read(ContainerReader.of_bytes(data), pyfuncs), on)


def restored(contents: Contents, on: list[Device]) -> Any:
    """An `Executable`, a library as `build` gives, or the VM's `Executable`."""
    source = contents.source if contents.image else _for_this_machine(contents)
    image: Any = contents.image or _compiled(source)
    result: Any
    if not isinstance(image, GraphImage):
        from relay_lite.graph_exec.vm import machine

        result = machine.Executable(image, source)
    elif contents.library:
        from relay_lite.compat.tvm.graph_module import GraphExecutorFactory

        result = GraphExecutorFactory(image, source, **contents.library)
    else:
        result = Executable(image, assign(image.code, source.targets, on), source)
    result.was_recompiled = contents.image is None
    return result


def _for_this_machine(contents: Contents) -> ModuleSource:
    """Its target stands, unless that names a processor which is not here, or meant a better one
    to the release that saved it. The program may need what that had, as float16 needs F16C."""
    source, saved = contents.source, contents.features
    target = source.targets.by_type[CPU]
    with contextlib.suppress(UnsupportedError):
        processor = processor_for(target)
        has_narrowed = saved <= host().features and not saved <= processor.features
        if processor.is_here and not has_narrowed:
            return source
    options = {name: x for name, x in target.attrs.items() if name == "fast-convolution"}
    by_type = {**source.targets.by_type, CPU: Target({"kind": "llvm", **options})}
    return attrs.evolve(source, targets=attrs.evolve(source.targets, by_type=by_type))


@stage("compiling")
def _compiled(source: ModuleSource) -> archive.Image:
    from relay_lite.graph_exec.compiler import graph_image
    from relay_lite.graph_exec.vm.compiler import Compilation

    return graph_image(source) if source.executor == "graph" else Compilation.of(source).image()
