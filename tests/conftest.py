def pytest_addoption(parser):
    parser.addoption("--results", metavar="DIR", help="check this earlier `qconform run` in place of a new one")
