"""The three comparisons, for any framework's models."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qconform.adapters.api import Array
from qconform.adapters.live.contract import NOT_CALLED, Limits, Meeting, Site, Tensors, Unmatched, Weights, first_line
from qconform.adapters.live.nests import leaves, mapped
from qconform.base.decibels import decibels
from qconform.live import arguments
from qconform.live.comparison import Comparison, Mode, Row
from qconform.live.statistics import Clipping, Sums, energy


class _Mismatch(Exception):
    """The two forms of one layer cannot be compared. The message says why."""


@dataclass
class _Tally:
    """What is known so far of one row."""

    sums: Sums = field(default_factory=Sums)
    clipping: Clipping = field(default_factory=Clipping)
    #: In shadow mode: both layers on the float model's input, and the energy of the float model's own output.
    alone: Sums = field(default_factory=Sums)
    healthy: float = 0.0
    #: In shadow mode: the layer's input in the two models.
    inputs: Sums = field(default_factory=Sums)
    scale: float | None = None

    def add(self, original: Array, quantized: Array, limits: Limits | None) -> None:
        self.sums.add(original, quantized)
        if limits:
            self.clipping.add(original, limits)
            self.scale = float(np.max(limits.scale, initial=self.scale or 0))


class _Measurement:
    def __init__(self, tensors: Tensors) -> None:
        self.tensors = tensors
        self.tallies: dict[tuple[Site, str], _Tally] = {}
        self.unmatched: dict[str, Unmatched] = {}

    def take(self, mode: Mode, found: Weights | Meeting | Unmatched, *, picked: bool) -> None:
        if isinstance(found, Unmatched):
            self.unmatched.setdefault(found.layer, found)
            return
        try:
            if isinstance(found, Weights):
                self._weights(found)
            elif mode == "activations":
                self._outputs(found, found.original.outputs)
            elif found.quantizes or picked:
                self._shadow(found)
        except _Mismatch as reason:
            self.unmatched.setdefault(found.site.layer, Unmatched(found.site.layer, str(reason)))

    def _tally(self, site: Site, tensor: str) -> _Tally:
        return self.tallies.setdefault((site, tensor), _Tally())

    def _weights(self, found: Weights) -> None:
        _check_shapes(found.original.values, found.quantized.values)
        self._tally(found.site, f".{found.name}").add(
            found.original.values, found.quantized.values, found.quantized.limits
        )

    def _outputs(self, meeting: Meeting, originals: dict[str, Any]) -> None:
        for path, (original, quantized) in self._pairs(originals, meeting.quantized.outputs).items():
            tally = self._tally(meeting.site, path)
            tally.add(original, quantized, meeting.limits.get(path))
            if meeting.entry and path not in meeting.limits:
                tally.clipping.add(*meeting.entry)

    def _shadow(self, meeting: Meeting) -> None:
        """Compare on the input that the layer really got, and again on the input that it has in the float model.

        A fault upstream can push a sound layer out of its range, or starve it. The second comparison is spared that.
        """
        tensors, original, quantized = self.tensors, meeting.original, meeting.quantized

        def shadowed(inputs: Any) -> dict[str, Any]:
            return original.run(mapped(tensors.dequantize, tensors.is_tensor, inputs))

        try:
            expected = shadowed(quantized.inputs)
        except Exception as error:  # the original is the user's code, and was not written for this input
            raise _Mismatch(f"its float original cannot be run on the same input: {first_line(error)}") from None
        self._outputs(meeting, expected)
        theirs, ours = (list(leaves(tensors, half.inputs).values()) for half in (original, quantized))
        if [tuple(tensor.shape) for tensor in theirs] != [tuple(tensor.shape) for tensor in ours]:
            return  # the two models give it different things, and the row goes without this figure
        arrays = zip(map(tensors.array, theirs), map(tensors.array, ours), strict=True)
        inputs = [(x, y) for x, y in arrays if x is not None and y is not None]
        supply = map(tensors.dequantize, leaves(tensors, meeting.admit(original.inputs)).values())
        clean = mapped(lambda like: tensors.requantize(next(supply), like), tensors.is_tensor, quantized.inputs)
        for path, pair in self._pairs(shadowed(clean), quantized.run(clean)).items():
            if path in original.outputs and (signal := tensors.array(original.outputs[path])) is not None:
                tally = self._tally(meeting.site, path)
                tally.alone.add(*pair)
                tally.healthy += energy(signal)
                for arrived in inputs:
                    tally.inputs.add(*arrived)

    def _pairs(self, originals: dict[str, Any], quantized: dict[str, Any]) -> dict[str, tuple[Array, Array]]:
        if originals.keys() != quantized.keys():
            raise _Mismatch("it returns other tensors than its float original, or nests them in another way")
        pairs = {}
        for path in quantized:
            original, actual = self.tensors.array(originals[path]), self.tensors.array(quantized[path])
            if original is not None and actual is not None:
                _check_shapes(original, actual)
                pairs[path] = original, actual
        if not pairs:
            raise _Mismatch("it gives no tensor of real numbers")
        return pairs

    def rows(self) -> list[Row]:
        taken = Counter[str]()
        rows = []
        for (site, tensor), tally in self.tallies.items():
            name = site.layer + tensor
            taken[name] += 1
            rows.append(
                Row(
                    name=name if taken[name] == 1 else f"{name}#{taken[name]}",
                    layer=site.layer,
                    kind=site.kind,
                    float_layers=site.float_layers,
                    elements=tally.sums.elements,
                    sqnr=tally.sums.sqnr,
                    sqnr_alone=decibels(tally.healthy, tally.alone.noise) if tally.alone.elements else None,
                    input_sqnr=tally.inputs.sqnr if tally.inputs.elements else None,
                    max_abs_error=tally.sums.max_abs_error,
                    cosine=tally.sums.cosine,
                    clipped=tally.clipping.share,
                    step=tally.scale,
                )
            )
        return [row for row in rows if row.elements]


def _check_shapes(original: Array, quantized: Array) -> None:
    if original.shape != quantized.shape:
        raise _Mismatch(f"it has shape {list(quantized.shape)}, and in the float model {list(original.shape)}")


def measure(
    mode: Mode, float_model: Any, quantized_model: Any, batches: Any, layers: Iterable[str | type] | None
) -> Comparison:
    with arguments.paired(float_model, quantized_model) as models:
        picks = arguments.picked(models, layers)
        measurement, count = _Measurement(models.tensors), 0
        if mode == "weights":
            for weights in models.weights(picks):
                measurement.take(mode, weights, picked=picks is not None)
        else:
            for batch in arguments.each_batch(models.tensors, float_model, batches):
                count += 1
                for meeting in models.meetings(batch, picks):
                    measurement.take(mode, meeting, picked=picks is not None)
    rows = measurement.rows()
    compared = {row.layer for row in rows}
    unmatched = [
        entry for entry in measurement.unmatched.values() if entry.reason != NOT_CALLED or entry.layer not in compared
    ]
    if not rows:
        if unmatched:
            listed = "; ".join(f"{entry.layer}: {entry.reason}" for entry in unmatched[:3])
            advice = (
                "pass a float model and the model that was quantized from it, or save it and use `qconform inspect`"
            )
            raise ValueError(f"no layer of the two models could be compared ({listed}); {advice}")
        if mode != "weights":
            raise ValueError("batches: they hold no values; pass batches with at least one sample")
        where = "the quantized model" if picks is None else "layers: what was picked"
        raise ValueError(f"{where} has no quantized weight; use compare_activations or compare_shadow")
    return Comparison(mode, models.framework, count, tuple(rows), tuple(unmatched), tuple(models.notes))
