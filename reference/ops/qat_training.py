"""Training a quantized model for real, from given weights and in a given order of batches."""

from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np

from qconform.reference.conventions.training.goals import SPREAD_BASIS, at_most, error_goal, saved_size, size_goal
from qconform.reference.conventions.training.learned_scales import (
    reload_changes_outputs,
    trained_scales_positive,
)
from qconform.reference.core.arguments import as_tensor, require, require_choice, require_shape
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.expected import Expected, Outputs, flag
from qconform.reference.core.registry import Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.models.descent import Loss
from qconform.reference.models.description import Layers, complete_model
from qconform.reference.models.given import given_quantizer, held_quantizers, places, quantized_layers
from qconform.reference.models.quantizer import Wishes
from qconform.reference.models.record import Observed, Record, closed, context
from qconform.reference.models.runs import FIRST_UPDATES, Plan, Run, continued_score, first_losses, own_run
from qconform.reference.models.stages import recalled
from qconform.reference.models.training_quantizers import Grids, Method
from qconform.reference.models.warm_up import most_zeroed
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.setting import TRACKING, Setting

_INPUTS = dict.fromkeys(("x", "labels", "test_x", "test_labels", "weights"), "float32")
_MOST_UPDATES = 100_000


def _complete(arguments: Arguments) -> None:
    complete_model(arguments, leading=1)
    require_choice("loss", arguments["loss"], get_args(Loss))
    require_choice("method", arguments["method"], get_args(Method))
    x, test_x = (as_tensor(name, arguments[name], "float32") for name in ("x", "test_x"))
    require(test_x.shape[1:] == x.shape[1:] and test_x.size, "test_x", f"needs samples of shape {list(x.shape[1:])}")
    types, shape = {layer["type"] for layer in arguments["layers"]}, arguments["layers"][-1]["shape"]
    require("batch_matmul" not in types and len(shape) == 1, "layers", "must end in a vector, without batch_matmul")
    for name, samples in (("labels", x), ("test_labels", test_x)):
        labels = as_tensor(name, arguments[name], "float32")
        require_shape(name, labels, (len(samples), *shape) if arguments["loss"] == "mse" else (len(samples),))
        usable = np.isfinite(labels) if arguments["loss"] == "mse" else np.isin(labels, np.arange(shape[0]))
        require(usable.all(), name, f"holds what is no target; give finite values, or classes from 0 to {shape[0] - 1}")
    require(1 <= arguments["batch"] <= len(x), "batch", f"is out of range; give 1 to {len(x)}")
    updates = arguments["epochs"] * (len(x) // arguments["batch"])
    require(
        FIRST_UPDATES <= updates <= _MOST_UPDATES,
        "epochs",
        f"makes {updates} updates; give {FIRST_UPDATES} to {_MOST_UPDATES:,}",
    )
    require(0 < arguments["learning_rate"] <= 100, "learning_rate", "is out of range; give more than 0, up to 100")
    require(0 <= arguments["sgd_momentum"] < 1, "sgd_momentum", "is out of range; give 0 to below 1")


@op(inputs=_INPUTS, complete=_complete, staged=True)
def qat_training(
    x: Array,
    labels: Array,
    test_x: Array,
    test_labels: Array,
    weights: Array,
    *,
    layers: Layers,
    loss: Loss,
    epochs: int,
    batch: int,
    learning_rate: float,
    sgd_momentum: float = 0.9,
    method: Method = "ema",
    bits: int = 8,
    momentum: float | None = None,
    min_accuracy: float = 0.9,
    max_error_ratio: float = 1.5,
    max_size_ratio: float = 0.65,
    max_zeroed: float = 0.25,
    rules: Rules,
    observed: Observed,
) -> Outputs:
    """Train with fake quantization. The first losses must be the reference's, and the trained model must meet goals.

    A classifier must reach `min_accuracy`. A regressor's error and converted file are held against the float model's.
    Accuracy hides faults, so all scales must stay positive, and at most `max_zeroed` of a layer's weights may become 0.

    >>> fc, x = {"name": "fc", "type": "linear", "outputs": 1, "bias": False}, [[1], [2], [3], [4]]
    >>> out = qat_training(x, x, x, x, [0.5], layers=[fc], loss="mse", epochs=5, batch=4, learning_rate=0.01)
    >>> [round(loss, 1) for loss in out["loss"][:3].tolist()]
    [1.9, 1.6, 1.3]
    """
    Wishes(bits, "ema", momentum, None, None)
    plan = Plan(layers, weights, x, labels, test_x, test_labels, loss, epochs, batch, learning_rate, sgd_momentum)
    own, first = own_run(plan, method, bits, 0.9 if momentum is None else momentum), Record("first", observed)
    if observed is None:
        grids, outputs = own.grids, _described(plan, own)
    else:
        grids = _given_grids(plan, first, bits, method, momentum)
        outputs = {name: context(values) for name, values in observed.items() if name.startswith("first/")}
    outputs |= quantized_layers(plan.model, set(grids), first, rules)

    curve, bound = f64(own.losses), np.zeros(len(own.losses))
    folded, run = bool(first.reported("folded")), f"{hash(plan), method, bits, momentum}"
    if observed is not None:
        replay = partial(first_losses, plan, grids, folded)
        curve[:FIRST_UPDATES], bound[:FIRST_UPDATES], ranges = recalled(
            f"first losses {run}", (observed,), rules, replay
        )
        outputs |= held_quantizers(first, {name: updates[0][0] for name, updates in grids.items()}, ranges)
    later = np.arange(len(curve)) >= FIRST_UPDATES
    outputs["loss"] = Expected.within(f32(curve), bound, SPREAD_BASIS, unjudged=later, along="update", featured=True)

    seen = {name: float(values) for name, values in (observed or {}).items() if values.ndim == 0}
    positive, changed = flag(True), flag(False)
    if method == "lsq":
        positive, changed = trained_scales_positive.under(rules)(positive), reload_changes_outputs.under(rules)(changed)
    outputs["steps_positive"], goals = positive, {}
    limits = {node.name: max_zeroed for node in plan.model if node.weighted}
    for name, most in most_zeroed.under(rules)(limits, plan.model, grids, rules).items():
        goals[f"{name}.zeroed"] = at_most(most, own.zeroed[f"{name}.w"], seen.get(f"{name}.zeroed"), "max_zeroed")
    if loss == "mse":
        plain = own_run(plan, None).score
        limit = max_error_ratio * seen.get("float_error", plain)
        goals["float_error"] = at_most(max_error_ratio * plain, plain, seen.get("float_error"), "max_error_ratio")
        goals["error"] = at_most(limit, own.score, seen.get("error"), "max_error_ratio")
        if method == "ema" and seen.get("error", 0.0) > limit:
            whole = partial(recalled, f"whole {run}", (observed,), rules, partial(continued_score, plan, grids, folded))
            goals["error"] = rules[error_goal](goals["error"], limit, whole)
        goals["size_ratio"] = rules[saved_size](rules[size_goal](max_size_ratio, seen.get("size_ratio")))
    else:
        shortfall = at_most(1 - min_accuracy, 1 - own.score, 1 - seen.get("accuracy", 1.0), "min_accuracy")
        goals["accuracy"] = replace(shortfall, centres=(1 - shortfall.value,))
    return closed(outputs | goals | {"reload_changes_outputs": replace(changed, optional=True)}, observed)


def _described(plan: Plan, run: Run) -> Outputs:
    """The reference's quantizers, as a target describes its own. Where it has none, the one before stands in."""
    outputs, updates = {"first/folded": context(flag(True).value)}, None
    for name, channels in places(plan.model).items():
        updates = run.grids.get(name, updates) if not channels else updates
        used, shape = run.grids.get(name, updates) or [], (FIRST_UPDATES, channels) if channels else (FIRST_UPDATES,)
        outputs[f"first/{name}_scheme"] = context(f64(used[0][0]))
        for part in ("scale", "zero_point"):
            outputs[f"first/{name}_{part}"] = context(f32([getattr(grid, part) for _, grid in used]).reshape(shape))
    return outputs


def _given_grids(plan: Plan, record: Record, bits: int, method: Method, momentum: float | None) -> Grids:
    """The target's quantizers, without any that are not of the kind asked for."""
    grids: dict[str, list[tuple[Setting, Grid]]] = {}
    for name, channels in places(plan.model).items():
        updates = [found for row in range(FIRST_UPDATES) if (found := given_quantizer(record, name, bits, row))]
        if updates:
            setting, tracking = updates[0][0], TRACKING[updates[0][0].tracking]
            if method == "lsq":
                fits = tracking in ("learned", "fixed") and (setting.per_channel or not channels)
            else:
                fits = tracking != "learned" and (
                    channels > 0 or tracking == "fixed" or momentum in (None, setting.momentum)
                )
            grids |= {name: updates} if fits else {}
    return grids
