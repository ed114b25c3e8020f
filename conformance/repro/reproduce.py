"""`qconform repro` for a case: find where it fails, shrink it, and write a script that is seen to fail alike."""

import shlex
from collections.abc import Sequence

from qconform.base.errors import UserError
from qconform.reference.core.rules import CONVENTIONS
from qconform.report import wording
from qconform.repro.script import Writer
from qconform.repro.shrink import shrink
from qconform.repro.verify import objection
from qconform.results import outcome
from qconform.results.records import DIFFERED, Result
from qconform.run.executor import Settings
from qconform.run.session import Session
from qconform.spec.case import Case, Prepared
from qconform.targets.manifest import Target


def reproduce(session: Session, case: Case, targets: Sequence[Target]) -> tuple[str, Result, str]:
    """The verified script for the first of these targets that fails, its result, and a summary."""
    if case.op.staged:
        raise UserError(
            f"{case.name} is a whole model, whose layers are each judged on what the target itself fed them, so no "
            f"fixed script stands for it; `qconform run --case {shlex.quote(case.name)}` names the layer that departs"
        )
    prepared = case.prepare(session.settings.seed)
    target, first = _first_failure(session, prepared, targets)
    small = prepared
    if first.verdict not in ("crash", "timeout"):  # each trial would cost a new worker
        small = shrink(prepared, lambda candidate: _cause(session.run(candidate, target)) == _cause(first))
    result = first if small is prepared else session.run(small, target)
    results = outcome.assemble([result], {target.name: session.info(target.framework)}, complete=True)
    script = _verified(Writer(small, target, session.settings, results), result, target, session.settings)
    sizes = [sum(values.size for values in side.inputs.values()) for side in (prepared, small)]
    described = wording.describe(result, results).rpartition("\n")[0]
    return script, result, f"{described}\n  input elements: {sizes[1]:,} of {sizes[0]:,}"


def _verified(writer: Writer, result: Result, target: Target, settings: Settings) -> str:
    python, problem = settings.locations[target.framework.name].python or "", None
    for script in writer.drafts():
        if (problem := objection(script, result, python, settings.timeout)) is None:
            return script
    raise UserError(f"{result.case} does not fail alike in a script ({problem}); use `qconform run --case` instead")


def _first_failure(session: Session, prepared: Prepared, targets: Sequence[Target]) -> tuple[Target, Result]:
    outcomes = []
    for target in targets:
        result = session.run(prepared, target)
        if result.verdict in DIFFERED or (result.is_finding and result.api):  # an adapter need not name its API
            return target, result
        outcomes.append(f"{result.verdict} on {target.name}" + (f" ({result.message})" if result.message else ""))
    raise UserError(f"{prepared.case.name} has nothing to reproduce: it is {', '.join(outcomes)}")


def _cause(result: Result) -> tuple[object, ...]:
    """What must not change while a case shrinks. Beside a fault, legitimate conventions may drop out.

    An error that no rounding gives must stay one, or the script would make a fault look harmless.
    """
    causes = [name for name in result.explanation if CONVENTIONS[name].fault] or result.explanation
    unexplained = result.worst.output if result.worst and not result.explanation else None
    message = "".join(letter for letter in result.message[:80] if not letter.isdigit())[:40]
    return result.verdict, causes, result.api, unexplained, message, bool(result.beyond_rounding)
