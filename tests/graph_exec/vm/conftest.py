import pytest


@pytest.fixture(params=["bytecode", "compiled"])
def mode(request):
    return request.param
