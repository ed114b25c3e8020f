"""Lets `pytest specs` run without `--target`, on whatever is installed."""

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.option.qconform = True
