import importlib

import pytest


@pytest.fixture
def tvm(without_alias_afterwards):
    importlib.import_module("relay_lite.compat").install()
    return importlib.import_module("tvm")
