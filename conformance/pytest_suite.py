"""Spec files as pytest items: one a case and target."""

import os
import platform
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from qconform import outcome
from qconform.environments.locate import Location, locate
from qconform.errors import UserError
from qconform.known import Known, causes_of
from qconform.recorder import Recorder
from qconform.reference.registry import OPS
from qconform.report import wording
from qconform.results import SKIPPED, Result, Results, TargetInfo
from qconform.session import Session, Settings
from qconform.spec import loader
from qconform.spec.case import Case, Prepared
from qconform.targets import Target, select_targets


@contextmanager
def _exit_on_bad_input() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        pytest.exit(str(error), returncode=2)


class Suite:
    """The hooks of an active run. Under xdist, workers run the items and the controller writes the files."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._is_worker = hasattr(config, "workerinput")
        self._out = config.invocation_params.dir / config.option.qconform_out
        self._recorder: Recorder | None = None
        self._bad_input = False
        self.problem = ""
        self.targets: list[Target] = []
        self._expected = 0
        self._summary: list[str] = []
        self._latest: Prepared | None = None
        # By default xdist deals items out in turns, so that every worker would import every framework.
        chosen = any(argument.startswith("--dist") for argument in config.invocation_params.args)
        if config.getoption("dist", None) == "load" and not chosen:
            config.option.dist = "worksteal"
        for name in OPS:
            config.addinivalue_line("markers", f"{name}: the cases of this op")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """The controller installs before any worker starts, so a worker finds the environments built."""
        option = self._config.option
        with self._on_bad_setup():
            self.targets = select_targets(option.qconform_target or [])
            known = Known([Path(path) for path in option.qconform_known or []])
            locations = {} if self._runs_elsewhere() else self._locate()
            if not self._is_worker and not option.collectonly:
                self._recorder = Recorder(self._out, known)
            settings = Settings(locations, option.qconform_device, option.qconform_seed, option.qconform_timeout)
            self.session = Session(settings, known)

    def _locate(self) -> dict[str, Location]:
        option, terminal = self._config.option, self._config.get_terminal_writer
        return locate(
            list(dict.fromkeys(target.framework for target in self.targets)),
            option.qconform_device,
            option.qconform_pin or [],
            option.qconform_python,
            option.qconform_install and not option.collectonly,
            lambda text: None if self._is_worker else terminal().line(text),
        )

    def _runs_elsewhere(self) -> bool:
        """Whether this is the controller of remote gateways alone, which needs no framework and no GPU."""
        gateways = self._config.getoption("tx", None) if self._config.getoption("dist", "no") != "no" else None
        return bool(gateways) and not self._is_worker and not any("popen" in spec for spec in gateways or [])

    @contextmanager
    def _on_bad_setup(self) -> Iterator[None]:
        """xdist takes a worker's exit for a crash, so a worker reports its problem when it collects."""
        try:
            yield
        except UserError as error:
            if not self._is_worker:
                pytest.exit(str(error), returncode=2)
            self.problem, self.session = f"{platform.node()}: {error}", Session(Settings({}), Known())

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        """A TOML file that was named, or one in a folder that has cases."""
        if file_path.suffix != ".toml":
            return None
        if parent.session.isinitpath(file_path) or b"[[case]]" in file_path.read_bytes().replace(b"\0", b""):
            return SpecCollector.from_parent(parent, path=file_path, suite=self)
        return None

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Keep each framework's cases together, so that a worker with a stretch of them imports few frameworks."""
        order = list(dict.fromkeys(target.framework for target in self.targets))
        cases = (item for item in items if isinstance(item, CaseItem))
        ordered = iter(sorted(cases, key=lambda item: order.index(item.target.framework)))
        items[:] = [next(ordered) if isinstance(item, CaseItem) else item for item in items]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        items = [item for item in session.items if isinstance(item, CaseItem)]
        self._expected = len(items)
        with _exit_on_bad_input():
            loader.require_distinct(list(dict.fromkeys(item.case for item in items)))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._expected = sum(name.partition("::")[0].endswith(".toml") or name.startswith("::") for name in ids)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem) and call.when == "call" and item.result:
            info = self.session.info(item.target.framework)
            # xdist carries a report's extra attributes to the controller.
            report.__dict__["qconform"] = msgspec.json.encode([item.result, info]).decode()
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._bad_input |= report.failed

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._recorder is not None and (encoded := getattr(report, "qconform", None)):
            self._recorder.record(*msgspec.json.decode(encoded, type=tuple[Result, TargetInfo]))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.session.close()
        if self._recorder is None:
            return
        results = self._recorder.finish(self._expected)
        problem = "nothing ran; name a spec file or a folder of them, and check -k and -m"
        if results.results:
            with _exit_on_bad_input():
                outcome.save(results, self._out)
            self._summary += [f"Known deviation that did not occur: {entry}" for entry in results.stale]
            self._summary += [wording.closing_line(results), f"Report: {self._out / 'report.html'}"]
            named = self._config.option.qconform_target or []
            problem = outcome.shortfall(results, named, self.session.settings.locations)
            if not results.complete and session.exitstatus == pytest.ExitCode.TESTS_FAILED:
                problem = ""  # stopped by -x or --maxfail, at something new
        if self._bad_input:
            problem = "the cases could not be collected; see above"
        if problem:
            self._summary.append(f"error: {problem}")
            session.exitstatus = 2

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._summary:
            terminalreporter.section("qconform")
        for line in self._summary:
            terminalreporter.line(line)

    def run(self, case: Case, target: Target) -> Result:
        """The variants of a framework follow one another, and share the case's tensors."""
        if self._latest is None or self._latest.case is not case:
            self._latest = self.session.prepare(case)
        result = self.session.run(self._latest, target)
        here = self._config.invocation_params.dir  # as the command line does, and the same on every machine
        return replace(result, spec=os.path.relpath(result.spec, here)) if result.spec else result

    def describe(self, result: Result, target: Target) -> str:
        alone = Results(
            complete=True,
            targets={target.name: self.session.info(target.framework)},
            causes=outcome.causes([result]),
            results=[result],
        )
        return "\n\n".join(filter(None, [wording.describe(result, alone), result.stderr]))


class SpecCollector(pytest.File):
    def __init__(self, *, suite: Suite, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._suite = suite

    def collect(self) -> Iterator[pytest.Item]:
        if self._suite.problem:
            raise self.CollectError(self._suite.problem)
        try:
            cases = loader.load_file(self.path)
        except UserError as error:
            raise self.CollectError(str(error)) from None
        cases = [case for case in cases if self.config.option.qconform_full or not case.slow]
        for case in cases:
            for target in self._suite.targets:
                name = f"{case.id}[{target.name}]"
                yield CaseItem.from_parent(self, name=name, suite=self._suite, case=case, target=target)


class CaseItem(pytest.Item):
    def __init__(self, *, suite: Suite, case: Case, target: Target, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._suite = suite
        self.case = case
        self.target = target
        self.result: Result | None = None
        self.add_marker(case.op.name)

    def runtest(self) -> None:
        result = self.result = self._suite.run(self.case, self.target)
        self.user_properties += [("verdict", result.verdict), ("explanation", " ".join(result.explanation))]
        if result.verdict in SKIPPED:
            pytest.skip(f"{result.verdict}: {result.message}")
        if result.known:
            pytest.xfail(f"known: {', '.join(causes_of(result))}")
        if result.is_new:
            pytest.fail(self._suite.describe(result, self.target), pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return str(excinfo.value) if excinfo.errisinstance(pytest.fail.Exception) else super().repr_failure(excinfo)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.case.name} on {self.target.name}"
