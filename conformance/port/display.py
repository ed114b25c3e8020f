"""The answer of `qconform port`, in words."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from qconform.base.errors import counted
from qconform.port.end_to_end import Passage
from qconform.port.gap import Gap
from qconform.port.networks import OVERDRIVE
from qconform.port.pairing import Departure, OpReport
from qconform.port.remedies import Remedy
from qconform.reference.core.rules import CONVENTIONS
from qconform.report.wording import percent


def describe_networks(passages: Sequence[Passage]) -> Iterator[str]:
    finished = [passage for passage in passages if passage.onward or passage.halted]
    if finished:
        yield "\nFrom end to end, on networks with random weights. Each side feeds its own results onward."
    for network, (*both,) in groupby(finished, lambda passage: passage.network):
        yield f"  {network.title}, {len(network.layers)} layers; {both[0].scheme}"
        for passage in both:
            data = f"saturating data, {OVERDRIVE} times the calibrated range" if passage.saturating else "ordinary data"
            if passage.halted:
                yield f"    {data}: not measured, since {passage.halted}"
                continue
            *inner, last = passage.onward
            yield f"    {data}: {movement(last)}"
            if (worst := max(inner, key=lambda gap: (gap.largest, gap.moved))).largest > last.largest:
                yield f"      in the worst inner layer, {movement(worst)}"
        if left_out := ", ".join(both[0].left_out):
            yield f"    the ground truth stood in for layers of {left_out}, which do not run on both"


def describe_op(report: OpReport) -> Iterator[str]:
    routes = "; ".join(f"{source} -> {destination}" for source, destination in report.targets)
    yield f"\n{report.op}" + (f" ({routes}; {counted(report.shared, 'case')} on both)" if report.shared else "")
    gaps = {
        "ordinary data": report.ordinary,
        "the networks' layers, one at a time": report.real,
        "the same layers, with saturating data": report.saturating,
    }
    yield from (f"  {data}: {movement(gap)}" for data, gap in gaps.items() if gap.elements)
    if report.shared and not (report.departures or report.unattributed or any(gap.moved for gap in gaps.values())):
        yield "  the two agree on every case"
    for departure in report.departures:
        yield from _departure(departure)
    if report.unattributed:
        yield f"  {report.unattributed} more differ by float noise at a tie, or by a cause that both have"
    for reason, count in report.blocked.items():
        yield f"  {counted(count, 'case')} cannot move, {reason}"


def movement(gap: Gap) -> str:
    if not gap.moved:
        return f"none of {gap.elements:,} outputs move"
    size = counted(gap.steps, "step") if gap.steps else f"{gap.largest:.3g}"
    return f"{gap.moved:,} of {gap.elements:,} outputs move ({percent(gap.moved, gap.elements)}), by up to {size}"


def _departure(departure: Departure) -> Iterator[str]:
    convention = CONVENTIONS.get(departure.cause)
    kind = " (fault)" if convention and convention.fault else ""
    yield f"  only {departure.target}: {departure.cause}{kind}. {convention.description if convention else ''}"
    example = departure.example
    given = example.inputs | {name: example.params[name] for name in example.case.params}
    yield f"    for {', '.join(f'{name} = {_short(value)}' for name, value in given.items())}"
    if departure.gap.place:
        name, index, before, after = departure.gap.place
        yield f"    {name}{index or ''} goes from {before} to {after}"
    if departure.remedy:
        yield f"    {_remedy(departure.remedy)}"


def _remedy(remedy: Remedy) -> str:
    if not remedy.after.moved:
        return f"to avoid it: {remedy.setting} (verified on {remedy.fresh} fresh inputs that had the difference)"
    before, after = (percent(gap.moved, gap.elements) for gap in (remedy.before, remedy.after))
    return f"to lessen it: {remedy.setting} (where {before} of the outputs moved, {after} still do)"


def _short(value: object) -> str:
    if not isinstance(value, np.ndarray | list):
        return str(value)
    values = np.asarray(value, None if isinstance(value, np.ndarray) else object)
    if values.size > 8:
        return f"<{'x'.join(map(str, values.shape))} values>"
    return " ".join(np.array2string(values, separator=", ", formatter={"all": str}).split())
