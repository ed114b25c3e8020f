"""The verdict on one layer, on the inputs that the runtime gave it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from qconform.adapters.inspection.records import Bias, Check, Node, in_words
from qconform.inspection.flaws import scale_ratio
from qconform.inspection.standard.formulas import hold_formula
from qconform.inspection.standard.holding import Held
from qconform.reference.core.arguments import InvalidArgument
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Expected
from qconform.reference.core.registry import OPS
from qconform.results.records import VERDICTS, Cause, Kind, Result
from qconform.results.reply import Reply
from qconform.run.session import Session
from qconform.spec.case import Case, Prepared
from qconform.targets.manifest import Target
from qconform.targets.process import as_text

#: These causes lie in how a runtime reads a file or a tensor, and so are no conventions of any op.
BIAS_SCALE_IGNORED = "bias-scale-ignored"
LAYOUT_MISREAD = "channels-last-read-as-contiguous"
REWRITTEN = "optimizer-rewrite"
CAUSES = {
    REWRITTEN: Cause(
        "The runtime's optimizer puts something in this layer's place that does not compute what the file says.",
        fault=True,
    ),
    LAYOUT_MISREAD: Cause(
        "The values are right, but are written with the channels last into a tensor that has them first.",
        fault=True,
        advice="Make the layer's input contiguous, or use another op or engine.",
    ),
    BIAS_SCALE_IGNORED: Cause(
        "The file gives the bias a scale of its own, and the integer kernel takes it to be input scale * weight scale.",
        fault=True,
        advice="Quantize the bias again, with that product as its scale.",
    ),
}


@dataclass
class HeldNode(Node):
    """A layer whose output has been held against the file."""

    held: Held | None = None
    #: Of a quantizer.
    real_input: Array | None = None

    @property
    def in_float(self) -> bool:
        return self.held is None and super().in_float


def replay(session: Session, target: Target, name: str, node: Node, bias: Bias | None) -> Result:
    """`name` is the result's `case`. `bias` is the layer's bias as the file has it.

    What the file allows is right. The reference is asked where it may name the arithmetic of a difference.
    """
    op = node.checks[0].op if node.checks else node.kernel
    base = Result(case=name, op=op, target=target.name, device="cpu", verdict="not_run", api=node.kernel)
    base = replace(base, environment=target.name, message=node.unchecked)
    if node.error:
        return replace(base, verdict="error", message=as_text(node.error))
    helds = [node.held] if isinstance(node, HeldNode) and node.held else map(hold_formula, node.formulas)
    parts = [replace(base, **vars(held)) for held in helds] or [base]
    by_file = combined(parts)
    if by_file.verdict != "deviates":
        by_file = next((part for part in parts if not part.is_compared), by_file)
    is_settled = by_file.verdict == "exact" or (by_file.is_compared and node.simulated)
    if not node.checks or is_settled or (by_file.verdict == "close" and node.checks[0].outputs["y"].dtype.kind == "f"):
        return by_file
    kernels = Target(target.framework, node.variant or target.variant)
    try:
        result = combined([_judge(session, kernels, name, check, bias) for check in node.checks])
    except InvalidArgument as error:
        refusal = f"the reference does not take its {error.field}: {error.problem.partition(';')[0]}"
        return by_file if by_file.is_compared else replace(by_file, message=refusal)
    except Exception as error:  # a bug of ours costs one layer, and does not take back a fault that the file shows
        bug = as_text(in_words(error))
        if by_file.verdict == "deviates":
            return replace(by_file, message=f"qconform failed to look for the cause ({bug}); please report this bug")
        return replace(base, verdict="error", message=bug)
    is_named = result.explanation and (result.known or result.verdict == "deviates")
    if by_file.verdict == "close" and result.is_finding and not is_named:
        return by_file
    return replace(result, target=target.name, environment=target.name)


def _judge(session: Session, target: Target, name: str, check: Check, bias: Bias | None) -> Result:
    group, _, id = name.partition("/")
    case = Case(Path(group), id, OPS[check.op], {}, {}, built_in=True, group=group)
    reply = Reply("ok", api=check.api, outputs=check.outputs)
    for values in check.arguments.values():
        if isinstance(values, np.ndarray):
            values.flags.writeable = False  # so that the reference sums a layer once, whatever is tried on it
    handed = case.given(check.arguments)
    written = _as_written(handed, bias)
    if _is_misread(handed.truth["y"].value, check.outputs["y"]):
        return replace(
            session.assess(handed, target, reply, explain=False),
            explanation=[LAYOUT_MISREAD],
            known=False,
            excused=False,
        )
    result = session.assess(handed, target, reply)
    if written is handed or np.array_equal(written.truth["y"].value, handed.truth["y"].value):
        return result
    against_the_file = session.assess(written, target, reply, explain=False)
    if against_the_file.verdict == "exact" or (result.verdict == "deviates" and not result.explanation):
        return against_the_file
    return replace(
        against_the_file, explanation=sorted([*result.explanation, BIAS_SCALE_IGNORED]), known=False, excused=False
    )


def expected_of(check: Check, bias: Bias | None) -> Expected:
    """The first output, as the file means it."""
    handed = Case(Path(), "", OPS[check.op], {}, {}).given(check.arguments)
    return handed.case.op.expect(_as_written(handed, bias).arguments, observed=check.outputs)["y"]


def _is_misread(expected: Array, actual: Array) -> bool:
    if expected.ndim != 4 or expected.shape != actual.shape or np.array_equal(expected, actual):
        return False
    return np.array_equal(expected.transpose(0, 2, 3, 1).ravel(), actual.ravel())


def _as_written(prepared: Prepared, bias: Bias | None) -> Prepared:
    """The layer with the real bias that the file describes, where its int32 bias does not count steps of the sum."""
    given = prepared.arguments
    if bias is None or scale_ratio(bias) is None or given.get("bias") is None or "float_bias" not in given:
        return prepared
    real = f32(bias.values.ravel()) * f32(np.asarray(bias.scale).ravel())
    return prepared.case.given(given | {"bias": None, "float_bias": np.broadcast_to(real, given["bias"].shape)})


def combined(results: Sequence[Kind]) -> Kind:
    """One result for the samples of a layer, or its parts: the worst, with the counts and the causes of all."""
    judged = [result for result in results if result.verdict != "not_run"]
    if len(judged) < 2:
        return (judged or results)[0]

    def badness(result: Result) -> tuple[int, bool, bool, float]:
        return VERDICTS.index(result.verdict), not result.explanation, result.is_new, result.error_size

    worst, differing = max(judged, key=badness), [result for result in judged if result.is_finding]
    explained = all(result.explanation for result in differing)
    return replace(
        worst,
        elements=sum(result.elements for result in judged),
        mismatches=sum(result.mismatches for result in judged),
        explanation=sorted({name for result in differing for name in result.explanation}) if explained else [],
        known=bool(differing) and all(result.known for result in differing),
        total_error=sum(result.total_error for result in judged),
        not_finite=sum(result.not_finite for result in judged),
        excused=bool(differing) and all(result.excused for result in differing if result.verdict == worst.verdict),
        known_reasons=list(dict.fromkeys(reason for result in differing for reason in result.known_reasons)),
    )
