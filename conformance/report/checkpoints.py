"""An inspected checkpoint in words: what is damaged, how each tensor was made, and what that has cost."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from qconform.base.errors import counted, some
from qconform.report import layers
from qconform.report.layers import Model, Point, layer_name
from qconform.results.records import LayerResult, Plot, Results

#: So many tensors are named under one heading.
_NAMED = 5


def _sqnr(tensor: LayerResult) -> float:
    return float(tensor.metrics.get("sqnr", "nan"))


def _by(tensors: list[LayerResult], *fields: str) -> list[list[LayerResult]]:
    groups = defaultdict(list)
    for tensor in tensors:
        groups[tuple(str(getattr(tensor, field)) for field in fields)].append(tensor)
    return sorted(groups.values(), key=len, reverse=True)


@dataclass(frozen=True)
class Checkpoint(Model):
    @property
    def title(self) -> str:
        against = f"against {self.inspection.float_model}" if self.inspection.float_model else "on its own"
        return f"{self.inspection.model}, {against}"

    @property
    def headers(self) -> list[str]:
        return ["#", "tensor", "format", "verdict", "bits", "dB", "made by, or cause"]

    def rows(self) -> list[list[str]]:
        return [
            [
                str(number),
                layer_name(tensor),
                tensor.kernel,
                "well-formed" if tensor.is_compared and tensor.unchecked else layers.verdict(tensor),
                f"{float(tensor.metrics['bits']):.2f}" if "bits" in tensor.metrics else "",
                f"{_sqnr(tensor):.1f}" if "sqnr" in tensor.metrics else "",
                " + ".join(tensor.causes) if tensor.verdict == "deviates" else tensor.api or tensor.message,
            ]
            for number, tensor in enumerate(self.layers, 1)
        ]

    def points(self) -> Iterator[Point]:
        if self.run.problems:
            yield Point("bad", "The verdicts below hold only if --float names the model that was quantized.")
        damaged = [tensor for tensor in self.layers if tensor.verdict == "deviates"]
        yield from map(self._damage, _by(damaged, "explanation"))
        if self.checked and not damaged:
            if self.inspection.float_model:
                yield Point(
                    "good" if len(self.checked) == len(self.quantized) else "plain", "No checked tensor is damaged."
                )
            else:
                advice = "Its weights were not compared with anything. Add --float with the model that it came from."
                yield Point(
                    "plain", "The file is well-formed: its sizes fit, and its scales and values are finite.", (advice,)
                )
        yield from self._methods([tensor for tensor in self.checked if tensor.verdict != "deviates" and tensor.api])
        yield from self._signal()
        for tensor in self.layers:
            yield from (
                Point("warn", f"{layer_name(tensor)}: {flaw.message}.", (flaw.advice,)) for flaw in tensor.flaws
            )
        yield self._coverage()

    def _damage(self, tensors: list[LayerResult]) -> Point:
        details = []
        for tensor in tensors[:_NAMED]:
            details.append(f"{layer_name(tensor)}{f' ({tensor.kernel})' * bool(tensor.kernel)}: {tensor.message}")
            if worst := tensor.worst:
                details[-1] += f"; weight {worst.index} is {worst.expected}, and reads as {worst.actual}"
        details += [f"and {len(tensors) - _NAMED:,} more"] * (len(tensors) > _NAMED)
        for cause in map(self.run.causes.__getitem__, tensors[0].explanation):
            details += [f"cause: {cause.description}", f"what to do: {cause.advice}"]
        if not tensors[0].explanation:
            details.append("what to do: check that --float names the very model, then copy or quantize it again.")
        return Point("bad", f"Damaged: {counted(len(tensors), 'tensor')}, {tensors[0].causes[0]}", tuple(details))

    def _methods(self, tensors: list[LayerResult]) -> Iterator[Point]:
        for group in _by(tensors, "api", "explanation"):
            first = group[0]
            formats = ", ".join(f"{len(same):,} {same[0].kernel}" for same in _by(group, "kernel"))
            details = [f"conventions: {', '.join(first.explanation)}"] * bool(first.explanation)
            details += [f"in {len(same):,}, {same[0].note}" for same in _by(group, "note") if same[0].note]
            yield Point("plain", f"{formats} ({first.api}): {first.basis}.", tuple(details))

    def _signal(self) -> Iterator[Point]:
        measured = sorted((t for t in self.layers if math.isfinite(_sqnr(t)) and t.verdict != "deviates"), key=_sqnr)
        if measured:
            ranges = (
                f"{same[0].kernel}: {_sqnr(same[0]):.1f} to {_sqnr(same[-1]):.1f} dB"
                for same in _by(measured, "kernel")
            )
            headline = f"Most signal is lost in {layer_name(measured[0])}: SQNR {_sqnr(measured[0]):.1f} dB"
            yield Point("plain", headline, tuple(ranges))

    def _coverage(self) -> Point:
        skipped = [tensor for tensor in self.layers if not tensor.is_compared]
        details = [
            f"not checked, since {same[0].message}: {some(list(map(layer_name, same)), _NAMED)}"
            for same in _by(skipped, "message")
        ]
        if left_out := self.inspection.left_out:
            details.append(f"only in the float model: {some(left_out, _NAMED)}")
        is_whole = len(self.checked) == len(self.quantized) and not left_out
        return Point(
            "plain" if is_whole else "warn",
            f"Checked {len(self.checked):,} of {counted(len(self.layers), 'tensor')}.",
            tuple(details),
        )

    @property
    def plots(self) -> list[Plot]:
        rows = {number: tensor for number, tensor in enumerate(self.layers, 1) if math.isfinite(_sqnr(tensor))}
        series = {"SQNR": [tensor.metrics["sqnr"] for tensor in rows.values()]}
        names = [layer_name(tensor) for tensor in rows.values()]
        return [Plot("lines", "SQNR by tensor, in dB", "tensor", list(rows), series, names)] if rows else []


def inspected(run: Results) -> list[Model]:
    """Every model and checkpoint of a run."""
    return [
        Checkpoint(model.inspection, model.layers, run) if model.inspection.checkpoint else model
        for model in layers.models(run)
    ]
