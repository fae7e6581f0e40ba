import pytest

from tests.mutants import ROOT, SETS


@pytest.mark.parametrize("name", SETS)
def test_every_mutant_still_fits_the_source(name):
    """When the code under a mutant changes, move the mutant with it."""
    sources = {mutant["name"]: (ROOT / mutant["file"]).read_text("utf-8") for mutant in SETS[name]}
    assert len(sources) >= 25
    assert [p["name"] for p in SETS[name] if sources[p["name"]].count(p["old"]) != 1] == []
