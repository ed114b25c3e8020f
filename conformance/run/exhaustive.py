"""Proof instead of sampling: every possible input of an op, for one case's params, streamed in pieces."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from dataclasses import replace as changed

import numpy as np
from msgspec.structs import replace

from qconform.base.errors import UserError
from qconform.judge.verdict import number
from qconform.reference.core.arrays import Array
from qconform.reference.core.compare import misses
from qconform.results.records import DIFFERED, PASSED, Example, Result, SweepResult, as_kind
from qconform.run.jobs import InThread, Job
from qconform.run.runner import Task
from qconform.run.session import Session
from qconform.spec.case import Case, Prepared
from qconform.targets.manifest import Target

_PIECE_BITS = 18  # a piece and its temporaries stay in the CPU's cache
_EXAMPLES = 16
_SEVERITY = ("exact", "close", "convention", "deviates")


@dataclass(frozen=True)
class Domain:
    pieces: int
    #: The inputs of one piece, given its number and the case's params.
    piece: Callable[[int, dict[str, object]], dict[str, Array]]


def _float32_values(index: int, params: dict[str, object]) -> dict[str, Array]:
    bits = np.arange(1 << _PIECE_BITS, dtype=np.uint32) + np.uint32(index << _PIECE_BITS)
    return {"x": bits.view(np.float32)}


def _operand_pairs(index: int, params: dict[str, object]) -> dict[str, Array]:
    codes = np.arange(256, dtype=np.uint8).view(str(params["dtype"]))
    return {"a": np.repeat(codes, 256), "b": np.tile(codes, 256)}


DOMAINS = {
    "quantize": Domain(1 << (32 - _PIECE_BITS), _float32_values),
    "qadd": Domain(1, _operand_pairs),
    "qmul": Domain(1, _operand_pairs),
}


def sweeps(cases: Sequence[Case]) -> list[Case]:
    """One case for each distinct set of params that can be swept."""
    distinct: dict[str, Case] = {}
    for case in cases:
        if case.op.name in DOMAINS and case.params.get("axis") is None:
            swept = changed(case, id=f"{case.id}-exhaustive", expect={})
            distinct.setdefault(repr((case.op.name, sorted(case.params.items()))), swept)
    if not distinct:
        raise UserError(f"--exhaustive: no chosen case can be swept; choose per-tensor cases of {', '.join(DOMAINS)}")
    return list(distinct.values())


def task(advance: Callable[[float, str], None]) -> Task:
    """Sweep each case. `advance` is told of each piece, as a share of one case on one target."""

    def run(job: Job, case: Case, targets: Sequence[Target]) -> Iterator[Result]:
        assert isinstance(job, InThread)
        return (sweep(job.session, case, target, advance) for target in targets)

    return run


def sweep(session: Session, case: Case, target: Target, advance: Callable[[float, str], None]) -> Result:
    """One result for the whole domain, with the exact count of mismatches."""
    domain = DOMAINS[case.op.name]
    total: SweepResult | None = None
    for index in range(domain.pieces):
        piece = case.given(case.params | domain.piece(index, case.params))
        reply = session.execute(piece, target)
        hopeless = total is not None and _is_unexplained(total)
        result = as_kind(SweepResult, session.assess(piece, target, reply, explain=not hopeless, whole=False))
        if result.verdict not in (*PASSED, *DIFFERED) or (result.verdict in DIFFERED and result.worst is None):
            advance(1 - index / domain.pieces, target.name)
            return result
        if result.worst:
            offset = index * piece.truth["y"].value.size
            worst = replace(result.worst, index=[offset + result.worst.index[0]])
            result = replace(result, worst=worst, examples=_examples(piece, reply.outputs["y"]))
        total = result if total is None else _add(total, result)
        advance(1 / domain.pieces, target.name)
    assert total is not None
    return session.mark(total, target)


def _is_unexplained(result: Result) -> bool:
    return result.verdict == "deviates" and not result.explanation


def _examples(piece: Prepared, actual: Array) -> list[Example]:
    expected = piece.truth["y"]
    wrong = np.flatnonzero(misses(expected, actual, piece.case.tolerance, expected.unjudged))[:_EXAMPLES]
    return [
        Example({name: number(x[i]) for name, x in piece.inputs.items()}, number(expected.value[i]), number(actual[i]))
        for i in wrong
    ]


def _add(total: SweepResult, piece: SweepResult) -> SweepResult:
    """The whole is explained, or known, only if every piece is."""
    both = total, piece
    findings = [part for part in both if part.is_finding]
    causes = [] if any(map(_is_unexplained, both)) else sorted({*total.explanation, *piece.explanation})
    return replace(
        max(both, key=lambda part: part.error_size),
        verdict=max(total.verdict, piece.verdict, key=_SEVERITY.index),
        explanation=causes,
        alternatives=total.alternatives or piece.alternatives,
        contradicted=total.contradicted or piece.contradicted,
        known=bool(findings) and all(part.known for part in findings),
        excused=bool(findings) and all(part.excused for part in findings),
        known_reasons=list(dict.fromkeys(total.known_reasons + piece.known_reasons)),
        seconds=round(total.seconds + piece.seconds, 6),
        elements=total.elements + piece.elements,
        mismatches=total.mismatches + piece.mismatches,
        total_error=total.total_error + piece.total_error,
        not_finite=total.not_finite + piece.not_finite,
        gross=total.gross or piece.gross,
        examples=(total.examples + piece.examples)[:_EXAMPLES],
        unjudged={
            name: list(dict.fromkeys(total.unjudged.get(name, []) + piece.unjudged.get(name, [])))[:_EXAMPLES]
            for name in {*total.unjudged, *piece.unjudged}
        },
    )
