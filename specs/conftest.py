"""Lets `pytest specs` run without `--target`, on whatever is installed."""

import pytest

# Those cases only give their params to `qconform run --exhaustive`.
collect_ignore = ["exhaustive"]


def pytest_configure(config: pytest.Config) -> None:
    config.option.qconform = True
