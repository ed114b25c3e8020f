"""The answer of `qconform port`, in words."""

from collections.abc import Iterator

import numpy as np

from qconform.port.pairing import Departure, Gap, OpReport
from qconform.reference.core.rules import CONVENTIONS


def describe_port(report: OpReport) -> Iterator[str]:
    routes = "; ".join(f"{source} -> {destination}" for source, destination in report.targets)
    yield f"\n{report.op}" + (f" ({routes}; {report.shared} cases on both)" if report.shared else "")
    if report.shared:
        yield f"  ordinary data: {_movement(report.ordinary)}"
    if report.shared and not report.departures and not report.unattributed:
        yield "  the two agree on every case"
    for departure in report.departures:
        yield from _departure(departure)
    if report.unattributed:
        yield f"  {report.unattributed} more differ by float noise at a tie, or by a cause that both have"
    for reason, count in report.blocked.items():
        yield f"  {count} case{'s' * (count > 1)} cannot move, {reason}"


def _movement(gap: Gap) -> str:
    if not gap.elements:
        return "not measured, since no ordinary case runs on both"
    if not gap.moved:
        return f"none of {gap.elements:,} outputs move"
    size = f"{gap.steps} step{'s' * (gap.steps > 1)}" if gap.steps else f"{gap.largest:.3g}"
    return f"{gap.moved:,} of {gap.elements:,} outputs move ({100 * gap.moved / gap.elements:.2g}%), by up to {size}"


def _departure(departure: Departure) -> Iterator[str]:
    convention = CONVENTIONS.get(departure.cause)
    kind = " (fault)" if convention and convention.fault else ""
    yield f"  only {departure.target}: {departure.cause}{kind}. {convention.description if convention else ''}"
    example = departure.example
    tensors = [f"{name} = {_short(values)}" for name, values in example.inputs.items()]
    params = [f"{name} = {example.params[name]}" for name in example.case.params]
    yield f"    for {', '.join([*tensors, *params])}"
    if departure.gap.place:
        name, index, before, after = departure.gap.place
        yield f"    {name}{index or ''} goes from {before} to {after}"
    if departure.remedy:
        yield f"    to avoid it: {departure.remedy} (verified in this run)"


def _short(values: np.ndarray) -> str:
    if values.size > 16:
        return f"<{'x'.join(map(str, values.shape))} values>"
    return " ".join(np.array2string(values, separator=", ", formatter={"all": str}).split())
