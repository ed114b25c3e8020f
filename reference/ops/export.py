"""Saving a quantized model, and loading it in another process or runtime."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from qconform.reference.conventions.models.converting import blocked_layout, side_with_kernels
from qconform.reference.core.arguments import require, require_choice
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Expected, Outputs, flag
from qconform.reference.core.registry import op
from qconform.reference.core.rules import STANDARD, Rules
from qconform.reference.models.description import Layers, complete_model, nodes
from qconform.reference.models.free_grids import float_passes
from qconform.reference.models.given import described_state, given_model, held_quantizers, quantized_layers
from qconform.reference.models.inference import Inference
from qconform.reference.models.misread import loaded_output
from qconform.reference.models.quantizer import Observer, Wishes
from qconform.reference.models.record import Observed, Record, closed, context
from qconform.reference.models.simulation import Simulation, Trained
from qconform.reference.models.stages import recalled
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.tensors.nodes import Node

#: The framework that saved the model runs it again, with the same kernels.
Same = Literal["torchscript", "torchscript-traced", "pt2e", "saved-model", "keras", "dump", "paddle-jit"]
Other = Literal["onnx", "onnx-optimized", "tflite", "paddle-inference", "paddle-onnx-format", "dump-nchw4"]
_PARTS = ("scale", "zero_point")


@op(inputs={"x": "float32", "weights": "float32"}, complete=complete_model, staged=True)
def export(
    x: Array,
    weights: Array,
    *,
    layers: Layers,
    route: Literal[Same, Other],
    converted: bool = True,
    bits: int = 8,
    observer: Observer | None = None,
    momentum: float | None = None,
    symmetric: bool | None = None,
    per_channel: bool | None = None,
    rules: Rules,
    observed: Observed,
) -> Outputs:
    """Train on all batches of `x` but the last, save, load in a fresh process, and run the last: nothing may change.

    `y` is due to equal `before/y`, the model's output before export. With `converted`, a workflow that converts to
    integers as a stage of its own does so first.

    >>> fc = {"name": "fc", "type": "linear", "outputs": 1, "bias": False}
    >>> export(x=[[[255, 0]], [[2.25, 0]]], weights=[1, 0], layers=[fc], route="onnx")["y"].round(4).tolist()
    [[2.0]]
    """
    require(len(x) > 1, "x", "has one batch; give at least one to train on and one to run")
    require_choice("route", route, (*get_args(Same), *get_args(Other)))
    model, wishes = nodes(layers, weights), Wishes(bits, observer, momentum, symmetric, per_channel)
    before = Record("before", observed)
    if observed is None:
        trained = Simulation(model, before, rules, wishes).run(x)
        described = described_state(before.outputs(), slice(-1, None))
        described |= {"before/folded": flag(trained.folded).value, "before/integer_bias": flag(False).value}
    else:
        given = (x, weights, layers, observed)
        trained = recalled(f"given {bits}", given, rules, lambda _: given_model(model, before, bits, x[:-1]))
        described = {name: values for name, values in observed.items() if name.startswith("before/")}
    outputs = {name: context(values) for name, values in described.items()}
    outputs |= held_quantizers(before, trained.settings, trained.ranges(), bits) if observed else {}
    outputs |= quantized_layers(model, set(trained.grids), before, rules)

    due = _infer(model, trained, x[-1], Record("", {}), STANDARD)
    earlier = before.reported("y")
    earlier = f32(due.value) if earlier is None else earlier
    rough = float_passes(model, [(x[-1], False)], trained.grids)[1]
    last = trained.grids.get(f"{model[-1].name}.y")
    scale = max(float(np.abs(rough).max()) / 2 ** (bits - 1), float(last.scale) if last else 0.0)
    outputs["before/y"] = _alive(earlier, rough, scale)
    if route in get_args(Same):
        y = Expected.exact(earlier, basis="the same kernels run before and after")
        y = rules[loaded_output](y, model, trained, x[-1]) if route == "paddle-jit" else y
        return closed(outputs | {"y": y}, observed)

    after = Record("exported", observed)
    moved = _infer(model, trained, x[-1], after, rules)
    outputs |= {
        name: replace(item, optional=True)
        for name, item in after.outputs().items()
        if name.endswith((".integer", *(f".{place}_{part}" for place in "xyz" for part in _PARTS)))
    }
    if observed is None:  # training has no quantizer before a batch norm, so only a convention admits one
        places = (f"exported/{node.name}.z_{part}" for node in model if node.batch_norm for part in _PARTS)
        outputs |= dict.fromkeys(places, Expected.exact(f32(float("nan")).reshape(1), optional=True))
    if route == "dump-nchw4":
        outputs["exported/blocked"] = rules[blocked_layout](flag(True), model)
    shift = rules[side_with_kernels](moved.value - due.value)
    basis = "float32 roundings on both sides: a value within them of a tie may move by a code, and all that follows"
    most = np.abs(rough).max() + scale  # whatever grids the weights are said to have
    error = np.minimum(moved.error + due.error, most)
    outputs["y"] = replace(Bounded(earlier + shift, error).expected(basis), inherited_scale=scale)
    return closed(outputs, observed)


def _alive(earlier: Array, rough: Array, scale: float) -> Expected:
    """The output before export is not judged, but it must tell its samples apart, if the reference's `rough` one does
    by more than a step either way. A dead model would come through any export unchanged."""
    axis = 0 if len(rough) > 1 else None
    is_dead = not np.ptp(earlier, axis).any() and np.ptp(rough, axis).max() > 2 * scale
    if is_dead or not np.isfinite(earlier).all():
        return Expected.exact(f32(rough), basis="before export the output must be finite, and depend on the input")
    return replace(context(earlier), optional=False)


def _infer(model: list[Node], trained: Trained, batch: Array, record: Record, rules: Rules) -> Bounded:
    return Inference(model, trained, record, rules, in_floats=True).run(batch)
