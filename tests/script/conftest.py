import itertools
import runpy
import textwrap
import types

import pytest

from relay_lite import script as R


@pytest.fixture(scope="session")
def module_of(tmp_path_factory):
    """Runs text as a file, since scripting needs a function's source."""
    folder, numbers = tmp_path_factory.mktemp("scripts"), itertools.count()

    def run(text, **names):
        path = folder / f"script{next(numbers)}.py"
        path.write_text(textwrap.dedent(text), "utf-8")
        return types.SimpleNamespace(**runpy.run_path(str(path), {"R": R, **names}))

    return run
