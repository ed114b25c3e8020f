"""The pytest entry point. It is loaded in everyone's test runs, so it only declares options until asked."""

from collections.abc import Generator
from typing import Any

import pytest

from qconform import defaults

_OPTIONS: dict[str, dict[str, Any]] = {
    "target": {"action": "append", "metavar": "T", "help": "run spec files on this framework or variant"},
    "device": {"choices": ["cpu", "cuda"], "default": "cpu", "help": "where the frameworks compute"},
    "install": {"action": "store_true", "help": "build an environment for each missing framework"},
    "python": {"metavar": "EXE", "help": "test the frameworks in this interpreter's environment"},
    "pin": {"action": "append", "metavar": "NAME==VERSION", "help": "test this version"},
    "known": {"action": "append", "metavar": "FILE", "help": "also accept these known deviations"},
    "full": {"action": "store_true", "help": "add the slow cases"},
    "seed": {"type": int, "default": 0, "help": "varies every generated input"},
    "timeout": {"type": float, "default": defaults.TIMEOUT, "help": "the limit for one case, in seconds"},
    "out": {"metavar": "DIR", "default": str(defaults.OUT), "help": "receives results.json and report.html"},
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("qconform", "qconform (each also without `qconform-`, where no one else has the name)")
    group.addoption("--qconform", action="store_true", help="run spec files on whatever is installed")
    for name, settings in _OPTIONS.items():
        group.addoption(f"--qconform-{name}", **settings)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> Generator[None]:
    """Claim short names such as `--target` last, and only if they are used and nobody else knows them."""
    yield
    given = {argument.partition("=")[0] for argument in args}
    if wanted := [name for name in _OPTIONS if f"--{name}" in given]:
        unclaimed = {argument.partition("=")[0] for argument in parser.parse_known_and_unknown_args(args)[1]}
        for name in wanted:
            if f"--{name}" in unclaimed:
                parser.getgroup("qconform").addoption(f"--{name}", dest=f"qconform_{name}", **_OPTIONS[name])


def pytest_configure(config: pytest.Config) -> None:
    if (config.option.qconform or config.option.qconform_target) and not config.option.help:
        defaults.limit_blas_threads()

        from qconform.pytest_suite import Suite

        config.pluginmanager.register(Suite(config), "qconform-suite")
