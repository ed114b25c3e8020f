"""The pytest entry point. It is loaded in everyone's test runs, so it only declares options until asked."""

import re
from collections.abc import Generator
from typing import Any

import pytest

from qconform.base import defaults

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


#: The values with which a short name that someone else owns is still surely meant for qconform.
_MEANT_FOR_US = {"device": "cuda", "known": r".*\.toml", "pin": r".+==.+", "python": ".+"}
_TAKEN = pytest.StashKey[dict[str, str]]()


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    """Claim short names such as `--target` last, and only if they are used and nobody else knows them."""
    yield
    given = {
        word.partition("=")[0]: word.partition("=")[2] or after
        for word, after in zip(args, [*args[1:], ""], strict=False)
    }
    taken = early_config.stash[_TAKEN] = {}
    if wanted := [name for name in _OPTIONS if f"--{name}" in given]:
        unclaimed = {argument.partition("=")[0] for argument in parser.parse_known_and_unknown_args(args)[1]}
        for name in wanted:
            if f"--{name}" in unclaimed:
                parser.getgroup("qconform").addoption(f"--{name}", dest=f"qconform_{name}", **_OPTIONS[name])
            elif f"--qconform-{name}" not in given:
                taken[name] = given[f"--{name}"]


def pytest_configure(config: pytest.Config) -> None:
    problem = "" if config.option.help or hasattr(config, "workerinput") else _lost_option(config)
    if problem or ((config.option.qconform or config.option.qconform_target) and not config.option.help):
        defaults.limit_blas_threads()

        from qconform.plugin.suite import Suite

        config.pluginmanager.register(Suite(config, problem), "qconform-suite")


def _lost_option(config: pytest.Config) -> str:
    """An option of ours that went to a conftest or a plugin, so that the run would prove less than was asked."""
    taken = config.stash.get(_TAKEN, {})
    is_active = config.option.qconform or config.option.qconform_target
    lost = [name for name, form in _MEANT_FOR_US.items() if is_active and re.fullmatch(form, taken.get(name, ""))]
    if "target" in taken and not config.option.qconform_target and _is_our_target(taken["target"], config, is_active):
        lost.insert(0, "target")
    return "".join(
        f"--{name} belongs to a conftest or another plugin here; write --qconform-{name}" for name in lost[:1]
    )


def _is_our_target(name: str, config: pytest.Config, is_active: bool) -> bool:
    """Whether a spec file was named or, where folders hold some, the value is one that qconform knows."""
    from importlib.metadata import entry_points
    from importlib.resources import files

    from qconform.spec.discovery import find_specs, is_spec

    paths = [config.invocation_params.dir / argument.partition("::")[0] for argument in config.args]
    if is_active or "qconform.specs" in config.args or any(path.is_file() and is_spec(path) for path in paths):
        return True
    framework = name.partition("/")[0]
    is_built_in = framework.isidentifier() and files("qconform.adapters.frameworks").joinpath(framework).is_dir()
    known = name.endswith(".py") or is_built_in or framework in entry_points(group="qconform.adapters").names
    return known and any(find_specs(path) for path in paths if path.is_dir())
