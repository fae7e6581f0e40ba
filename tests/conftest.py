import pytest
from hypothesis import HealthCheck, settings

import relay_lite as relay

_UNTIMED = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("seeded", max_examples=300, derandomize=True, **_UNTIMED)
settings.register_profile("long", max_examples=5000, print_blob=True, **_UNTIMED)


def pytest_configure(config):
    settings.load_profile(config.getoption("hypothesis_profile") or "seeded")


@pytest.fixture(params=["debug", "graph"])
def kind(request):
    """Runs a test on each executor."""
    return request.param


@pytest.fixture(autouse=True)
def restore_settings():
    threads, limit = relay.get_num_threads(), relay.get_recursion_limit()
    yield
    relay.set_num_threads(threads)
    relay.set_recursion_limit(limit)
