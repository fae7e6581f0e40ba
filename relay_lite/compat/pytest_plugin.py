"""Runs tests that were written for TVM: `pytest -p relay_lite.compat.pytest_plugin`."""

from collections import defaultdict
from typing import Any

import pytest

from relay_lite import compat, runtime
from relay_lite.compat.tvm.testing import Together, device_enabled, enabled_targets

compat.install()  # Now, since a conftest.py may import tvm.


def pytest_configure(config: pytest.Config) -> None:
    for marker in (
        "targets(*targets): the values of the fixture `target`",
        "excluded_targets(*kinds): kinds of target on which the test is not run",
        "failing_targets(*kinds): kinds of target on which the test is expected to fail",
    ):
        config.addinivalue_line("markers", marker)


@pytest.fixture
def dev(target: Any) -> runtime.Device:
    return runtime.device(target)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    groups: dict[Together, dict[str, int]] = defaultdict(dict)
    # pytest has no public way to ask which fixture a name stands for.
    fixtures = {name: found[-1].func for name, found in metafunc._arg2fixturedefs.items() if found}
    for name, function in fixtures.items():
        if together := getattr(function, "together", None):
            groups[together[0]][name] = together[1]
    for group, positions in groups.items():
        rows = [[values[at] for at in positions.values()] for values in group.value_sets]
        metafunc.parametrize(list(positions), rows, indirect=True, ids=group.ids)
    if "target" in metafunc.fixturenames and "target" not in {*fixtures, *_parametrized(metafunc)}:
        metafunc.parametrize("target", _targets(metafunc.definition))


def _parametrized(metafunc: pytest.Metafunc) -> list[str]:
    marks = metafunc.definition.iter_markers("parametrize")
    given = (mark.args[0] if mark.args else mark.kwargs["argnames"] for mark in marks)
    return [
        n.strip() for each in given for n in (each.split(",") if isinstance(each, str) else each)
    ]


def _targets(test: pytest.Function) -> list[Any]:
    def listed(marker: str) -> list[str]:
        return [name for mark in test.iter_markers(marker) for name in mark.args]

    chosen, found = test.get_closest_marker("targets"), []
    for target in chosen.args if chosen and chosen.args else dict(enabled_targets()):
        kind = str(target).partition(" ")[0]
        marks = [pytest.mark.skipif(not device_enabled(kind), reason=f"needs {kind}")]
        marks += [pytest.mark.xfail(kind in listed("failing_targets"), reason=f"fails on {kind}")]
        if kind not in listed("excluded_targets"):
            found.append(pytest.param(target, marks=marks, id=str(target)))
    return found
