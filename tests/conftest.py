import pytest
from hypothesis import HealthCheck, settings

from qconform.base import defaults

defaults.limit_blas_threads()

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--results", metavar="DIR", help="check this earlier `qconform run` in place of a new one")
    parser.addoption("--thorough", action="store_true", help="try every fault, seed and case, not a sample")


@pytest.fixture(scope="session")
def thorough(request):
    return request.config.getoption("--thorough")
