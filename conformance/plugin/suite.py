"""Spec files as pytest items: one a case and target."""

import contextlib
import os
import platform
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import pytest
from _pytest.junitxml import LogXML
from msgspec.structs import replace

from qconform.base.errors import UserError
from qconform.base.privacy import printable, public_text
from qconform.reference.core.registry import OPS
from qconform.report import wording
from qconform.results import gate, outcome
from qconform.results.known import Known
from qconform.results.publishing import published
from qconform.results.records import CUT_OFF, AnyResult, Plan, Result, Results, TargetInfo
from qconform.run.executor import Settings
from qconform.run.out_folder import REPORT, OutFolder
from qconform.run.recorder import Recorder
from qconform.run.session import Session
from qconform.spec import loader
from qconform.spec.case import Case, Prepared
from qconform.spec.discovery import is_spec
from qconform.targets.environments.locate import Location, locate
from qconform.targets.manifest import Target, select_targets


class _Collected(msgspec.Struct):
    """What one process found to run. Under xdist each worker tells the controller."""

    plans: list[Plan]
    #: The cases of the spec files, chosen or not.
    loaded: list[str]
    #: It left cases out, or named some alone.
    narrowed: bool
    problems: list[str]


class Suite:
    """The hooks of an active run. Under xdist, workers run the items and the controller writes the files."""

    def __init__(self, config: pytest.Config, problem: str = "") -> None:
        self._config = config
        self._is_worker = hasattr(config, "workerinput")
        self._folder = OutFolder(config.invocation_params.dir / config.option.qconform_out)
        self._held = contextlib.ExitStack()
        self._recorder: Recorder | None = None
        self._collected = _Collected([], [], narrowed=False, problems=[])
        self._bad_input = ""
        #: Why nothing can run in this process.
        self.problem = problem
        self.targets: list[Target] = []
        self.session = Session(Settings({}), Known())
        self._summary: list[str] = []
        self._latest: Prepared | None = None
        # By default xdist deals items out in turns, so that every worker would import every framework.
        chosen = any(argument.startswith("--dist") for argument in config.invocation_params.args)
        if config.getoption("dist", None) == "load" and not chosen:
            config.option.dist = "worksteal"
        self._declare_markers(OPS)

    def _declare_markers(self, ops: Iterable[str]) -> None:
        for name in ops:
            self._config.addinivalue_line("markers", f"{name}: the cases of this op")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """The controller installs before any worker starts, so a worker finds the environments built."""
        option = self._config.option
        writes = not self._is_worker and not option.collectonly
        try:
            if writes:
                self._held.enter_context(self._folder)
            if self.problem:
                return
            before = set(OPS)
            self.targets = select_targets(option.qconform_target or [])
            self._declare_markers(OPS.keys() - before)  # an adapter may bring its own
            known = Known([Path(path) for path in option.qconform_known or []])
            locations = {} if self._runs_elsewhere() else self._locate()
            self._collected.problems += [location.note for location in locations.values() if location.failed]
            if writes:
                self._recorder = Recorder(self._folder, known)
            settings = Settings(locations, option.qconform_device, option.qconform_seed, option.qconform_timeout)
            self.session = Session(settings, known)
        except UserError as error:  # xdist takes a worker's exit for a crash, so a worker reports it when it collects
            self.problem = f"{platform.node()}: {error}" if self._is_worker else str(error)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """From here on an exit still ends the session, so that no file is left to say that it passed."""
        if self.problem and not self._is_worker:
            pytest.exit(self.problem, returncode=2)
        return (yield)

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

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        """A TOML file that was named, or one in a folder that is meant as a spec."""
        if is_spec(file_path) or (file_path.suffix.lower() == ".toml" and parent.session.isinitpath(file_path)):
            return SpecCollector.from_parent(parent, path=file_path, suite=self)
        return None

    def load(self, path: Path) -> list[Case]:
        cases = loader.load_file(path)
        self._collected.loaded += [case.name for case in cases]
        return cases

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._collected.narrowed |= any(isinstance(item, CaseItem) for item in items)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Keep each framework's cases together, so that a worker with a stretch of them imports few frameworks."""
        order = list(dict.fromkeys(target.framework for target in self.targets))
        cases = (item for item in items if isinstance(item, CaseItem))
        ordered = iter(sorted(cases, key=lambda item: order.index(item.target.framework)))
        items[:] = [next(ordered) if isinstance(item, CaseItem) else item for item in items]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        items = [item for item in session.items if isinstance(item, CaseItem)]
        option, collected = self._config.option, self._collected
        try:
            loader.require_distinct(list(dict.fromkeys(item.case for item in items)))
        except UserError as error:
            collected.problems.append(str(error))
            session.items.clear()
        # `-k` may choose other cases for each target, so targets share a plan only where they share their cases.
        targets: dict[tuple[str, ...], dict[str, str]] = {}
        for target in self.targets:
            cases = tuple(sorted(item.case.name for item in items if item.target == target))
            targets.setdefault(cases, {})[target.name] = ""
        specs = sorted(argument for argument in self._config.args if argument != "qconform.specs")
        collected.narrowed |= any("::" in argument for argument in specs) or any(
            getattr(option, name, None) for name in ("lf", "ignore", "ignore_glob")
        )
        collected.plans = [
            Plan(
                targets=names, device=option.qconform_device, seed=option.qconform_seed, specs=specs, cases=list(cases)
            )
            for cases, names in targets.items()
            if cases
        ]
        if self._is_worker:
            self._config.workeroutput["qconform"] = msgspec.json.encode(collected)  # type: ignore[attr-defined]

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if encoded := getattr(node, "workeroutput", {}).get("qconform"):
            told = msgspec.json.decode(encoded, type=_Collected)
            self._collected = replace(told, problems=list(dict.fromkeys(self._collected.problems + told.problems)))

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
        if report.failed:
            self._bad_input = "the cases could not be collected; see above"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._recorder is not None and (encoded := getattr(report, "qconform", None)):
            self._recorder.record(*msgspec.json.decode(encoded, type=tuple[AnyResult, TargetInfo]))

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        """Before the other plugins finish, so that `--junitxml` gets the gate's decision too."""
        self.session.close()
        if not self._is_worker and not self._config.option.collectonly:
            try:
                with self._held:
                    decision = self._conclude(session)
            except UserError as error:
                decision = gate.Decision(mishaps=[str(error)])
            self._summary += [
                decision.headline,
                *(f"{'error: ' * (decision.status == 2)}{r}" for r in decision.reasons),
            ]
            if decision.status == 2 or (decision.status and not session.testsfailed):
                self._fail_in_junit("; ".join(decision.reasons))
            if decision.status:
                session.exitstatus = decision.status
        return (yield)

    def _conclude(self, session: pytest.Session) -> gate.Decision:
        collected, recorder = self._collected, self._recorder
        if recorder is None:
            raise UserError(self.problem)
        recorder.problems += [*collected.problems, *filter(None, [self._bad_input])]
        if not collected.plans and not recorder.problems and session.exitstatus != pytest.ExitCode.INTERRUPTED:
            recorder.problems.append("nothing ran; name a spec file or a folder of them, and check -k and -m")
        named = sorted(self._config.option.qconform_target or [])
        recorder.plans = [replace(plan, named_targets=named) for plan in collected.plans]
        if not collected.narrowed and not recorder.problems:
            recorder.record_gone(set(collected.loaded))
        results, _ = recorder.finish()
        self._folder.save(results)
        self._summary += [f"Known deviation that did not occur: {entry}" for entry in results.stale]
        self._summary += [wording.closing_line(results), f"Report: {self._folder.path / REPORT}"]
        decision = gate.decide(results)
        stopped_at_a_failure = session.exitstatus == pytest.ExitCode.TESTS_FAILED and decision.failures
        return (
            gate.Decision(failures=decision.failures)
            if stopped_at_a_failure and results.problems == [CUT_OFF]
            else decision
        )

    def _fail_in_junit(self, reasons: str) -> None:
        report = pytest.CollectReport("qconform::the gate", "failed", public_text(reasons), [])
        for plugin in self._config.pluginmanager.get_plugins():
            if isinstance(plugin, LogXML):
                plugin.pytest_collectreport(report)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._summary:
            terminalreporter.section("qconform")
        for line in self._summary:
            terminalreporter.line(printable(line))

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
        public = published(alone)  # it goes into `--junitxml`
        return printable(
            "\n\n".join(filter(None, [wording.describe(public.results[0], public), public.results[0].stderr]))
        )


class SpecCollector(pytest.File):
    def __init__(self, *, suite: Suite, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._suite = suite

    def collect(self) -> Iterator[pytest.Item]:
        if self._suite.problem:
            raise self.CollectError(self._suite.problem)
        try:
            cases = self._suite.load(self.path)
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
        if gate.fails(result):
            pytest.fail(self._suite.describe(result, self.target), pytrace=False)
        if not result.is_compared:
            pytest.skip(public_text(f"{result.verdict}: {result.message}"))
        if result.known:
            pytest.xfail(f"known: {', '.join(result.causes)}")

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return str(excinfo.value) if excinfo.errisinstance(pytest.fail.Exception) else super().repr_failure(excinfo)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.case.name} on {self.target.name}"
