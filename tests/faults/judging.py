"""The real judge, on an implementation that runs in this process."""

import functools
from pathlib import Path

from qconform.results.known import Known
from qconform.results.records import TargetInfo
from qconform.results.reply import Reply
from qconform.run.executor import Settings
from qconform.run.session import Session
from qconform.spec.loader import built_in_cases
from qconform.targets.manifest import Framework, Manifest, Target

TARGET = Target(Framework("plain", Path(), Manifest()), "")
known = functools.cache(Known)


def default_cases(op):
    return [case for case in built_in_cases() if case.op.name == op and not case.slow]


def size(prepared):
    return sum(values.size for values in prepared.inputs.values())


@functools.cache
def prepared_cases(op):
    """The default run's cases, smallest first."""
    return sorted((case.prepare() for case in default_cases(op)), key=size)


class InProcess(Session):
    def __init__(self, implementation):
        super().__init__(Settings({}), known(), source=self)
        self.implementation = implementation

    def info(self, framework):
        return TargetInfo(framework=framework.name)

    def execute(self, prepared, target):
        outputs = self.implementation(**prepared.arguments)
        due = (name for name, expected in prepared.truth.items() if name in outputs or not expected.optional)
        return Reply("ok", api="plain", outputs={name: outputs[name] for name in due})

    def judge(self, prepared, *, explain=False):
        return self.assess(prepared, TARGET, self.execute(prepared, TARGET), explain=explain, whole=False)

    def findings(self, cases, *, explain=False):
        """The results that would fail a run, one at a time."""
        results = (self.judge(prepared, explain=explain) for prepared in cases)
        return (result for result in results if result.is_finding)
