import pytest


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="name every fault, and sum on 100 seeds")


@pytest.fixture(scope="session")
def thorough(request):
    return request.config.getoption("--thorough", False)
