"""The whole answer to "what changes when I move from there to here?"."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from qconform.port.display import describe_networks, describe_op
from qconform.port.end_to_end import passages
from qconform.port.loading import describe_loading, loadings
from qconform.port.networks import OPS_IN_NETWORKS, convolutional, feed_forward
from qconform.port.pairing import compare
from qconform.port.sides import Sides
from qconform.spec.case import Case

_OWN_MODEL = (
    "\nYour own model's weights and data decide how far its outputs move. To measure that, run"
    " `qconform inspect MODEL --inputs DATA`; with two `--target`s it shows where they first part."
)


@dataclass
class Answer:
    lines: list[str]
    #: Whether anything ran on both sides.
    compared: bool


def answer(sides: Sides, cases: Sequence[Case], advance: Callable[[float, str], None]) -> Answer:
    ops, seed = dict.fromkeys(case.op.name for case in cases), sides.session.settings.seed
    advance(0, "networks")
    networks = [] if ops.keys().isdisjoint(OPS_IN_NETWORKS) else [convolutional(seed), feed_forward(seed)]
    through = [passage for network in networks for passage in passages(sides, network, ops)]
    by_op = (compare(sides, op, [case for case in cases if case.op.name == op], through, advance) for op in ops)
    reports = sorted(filter(None, by_op), key=lambda report: not report.shared)
    advance(0, "loading")
    loaded = loadings(sides, cases)
    compared = any(report.shared for report in reports) or any(loading.lines for loading in loaded)
    lines = [*describe_networks(through), *describe_loading(loaded)]
    lines += [line for report in reports for line in describe_op(report)]
    return Answer(lines + [_OWN_MODEL] * compared, compared)
