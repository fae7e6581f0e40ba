import pytest

from tests.mutants import ROOT, SETS


@pytest.mark.parametrize("name", SETS)
def test_every_plant_still_fits_the_source(name):
    """When the code under a plant changes, move the plant with it."""
    sources = {plant["name"]: (ROOT / plant["file"]).read_text("utf-8") for plant in SETS[name]}
    assert len(sources) >= 25
    assert [p["name"] for p in SETS[name] if sources[p["name"]].count(p["old"]) != 1] == []
