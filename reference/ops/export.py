"""Saving a quantized model, and loading it in another process or runtime."""

from dataclasses import replace
from typing import Literal, get_args

from qconform.reference.arguments import require, require_choice
from qconform.reference.bounded import Bounded
from qconform.reference.conventions.converting import blocked_layout, loader_dequantizes, side_with_kernels
from qconform.reference.expected import Expected, Outputs
from qconform.reference.floats import Array, f32
from qconform.reference.models.description import Layers, Node, complete_model, nodes
from qconform.reference.models.given import described_state, given_model, quantized_layers
from qconform.reference.models.inference import Inference
from qconform.reference.models.misread import quantized_twice
from qconform.reference.models.quantizer import Observer, Wishes
from qconform.reference.models.record import Observed, Record, closed, context, flag
from qconform.reference.models.simulation import Simulation, Trained
from qconform.reference.registry import op
from qconform.reference.rules import STANDARD, Rules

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
    integers as a step of its own does so first.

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
        trained = given_model(model, before, bits)
        described = {name: values for name, values in observed.items() if name.startswith("before/")}
    outputs = {name: context(values) for name, values in described.items()}
    outputs |= quantized_layers(model, set(trained.grids), before, rules)

    due = _infer(model, trained, x[-1], Record("", {}), STANDARD)
    earlier = before.reported("y")
    earlier = f32(due.value) if earlier is None else earlier
    outputs["before/y"] = replace(context(earlier), optional=False)
    if route == "paddle-jit" and not rules[loader_dequantizes]():
        return closed(outputs | {"y": quantized_twice(model, trained, x[-1]).expected("float32 roundings")}, observed)
    if route in get_args(Same):
        return closed(outputs | {"y": Expected(earlier, basis="the same kernels run before and after")}, observed)

    after = Record("exported", observed)
    moved = _infer(model, trained, x[-1], after, rules)
    outputs |= {
        name: replace(item, optional=True)
        for name, item in after.outputs().items()
        if name.endswith((".integer", *(f".{place}_{part}" for place in "xyz" for part in _PARTS)))
    }
    if observed is None:  # training has no quantizer before a batch norm, so only a convention admits one
        places = (f"exported/{node.name}.z_{part}" for node in model if node.batch_norm for part in _PARTS)
        outputs |= dict.fromkeys(places, Expected(f32(float("nan")).reshape(1), optional=True))
    if route == "dump-nchw4":
        outputs["exported/blocked"] = flag(rules[blocked_layout](model))
    shift = rules[side_with_kernels](moved.value - due.value)
    basis = "float32 roundings on both sides: a value within them of a tie may move by a code, and all that follows"
    outputs["y"] = Bounded(earlier + shift, moved.error + due.error).expected(basis)
    return closed(outputs, observed)


def _infer(model: list[Node], trained: Trained, batch: Array, record: Record, rules: Rules) -> Bounded:
    return Inference(model, trained, record, rules, in_floats=True).run(batch)
