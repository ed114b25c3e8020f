"""What may change, and when, while a prepared model is fitted, validated, tested, saved and converted."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from qconform.reference.conventions.models.converting import integer_layers
from qconform.reference.conventions.models.lifecycle import (
    modes_after_reload,
    passes_without_training,
    prediction_after_reload,
    prepared_with,
    quantized_unfused,
    refusal,
    resuming,
    switch_after_check,
    switch_after_reload,
)
from qconform.reference.conventions.models.regridding import stripped_layers
from qconform.reference.conventions.observers.schedule import Switches, is_observing, switch_allows
from qconform.reference.conventions.training.normalization import modes_in_use
from qconform.reference.core.arguments import require, require_choice
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Outputs, flag
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import STANDARD, Rules
from qconform.reference.models.description import Layers, complete_model, nodes

Stage = Literal["train", "validate", "test", "predict"]
Trigger = Literal["always", "never", "even-epochs", "last-epoch"]
Observer = Literal["ema", "histogram"]
Conversion = Literal["at-end", "later"]
Mistake = Literal["observer", "stage", "trigger", "fuse"]
_AROUND_FITTING = ["validate"], ["validate", "test", "predict"]


def _complete(arguments: Arguments) -> None:
    complete_model(arguments)
    epochs, (first, last) = arguments["epochs"], _AROUND_FITTING
    require(1 <= epochs <= 1000, "epochs", f"{epochs} is out of range; give 1 to 1000")
    stages = arguments["stages"] = [*first, *["train", "validate"] * epochs, *last]
    require(len(arguments["x"]) == len(stages), "x", f"needs a batch for each pass; give {len(stages)}")
    for stage in arguments["observe_in"] or ():
        require_choice("observe_in", stage, get_args(Stage))
    for name, choices in (("observer", Observer), ("convert", Conversion), ("mistake", Mistake)):
        require_choice(name, arguments[name] or get_args(choices)[0], get_args(choices))
    if isinstance(arguments["trigger"], str):
        require_choice("trigger", arguments["trigger"], get_args(Trigger))
    else:
        require(arguments["trigger"] >= 0, "trigger", "is negative; give a limit of 0 or more")
    for name in ("freeze_before", "reload_before"):
        require(arguments[name] in (None, *range(epochs)), name, f"is no epoch; give 0 to {epochs - 1}")


@op(inputs={"x": "float32", "weights": "float32"}, complete=_complete, staged=True)
def qat_lifecycle(
    x: Array,
    weights: Array,
    *,
    layers: Layers,
    epochs: int,
    observe_in: list[Stage] | None = None,
    observer: Observer | None = None,
    disable_one: bool = False,
    freeze_before: int | None = None,
    reload_before: int | None = None,
    trigger: Trigger | int = "always",
    fuse: bool = True,
    convert: Conversion = "later",
    script: bool = False,
    mistake: Mistake | None = None,
    stages: list[Stage] = DERIVED,
    rules: Rules,
) -> Outputs:
    """Fit a prepared model, then validate, test, predict, reload and convert it, and say what moved in each pass.

    Fitting is a check on one validation batch, then `epochs` of one training and one validation batch. `x` has a batch
    for each pass, and each must be wider than those before it, so that an observer that is on cannot stay still.

    >>> fc = {"name": "fc", "type": "linear", "outputs": 1, "bias": False}
    >>> x = np.arange(1, 13).reshape(12, 1, 1)
    >>> out = qat_lifecycle(x, weights=[1], layers=[fc], epochs=4, trigger="even-epochs")
    >>> out["observers_moved"].tolist(), int(out["collections"])
    ([0, 1, 0, 1, 0, 1, 0, 1, 0, 0, 0, 0], 5)
    """
    reach = np.abs(x).reshape(len(x), -1).max(1)
    require((np.diff(reach) > 0).all(), "x", "has a batch no wider than the one before; use the generator `growing`")
    if mistake is not None:
        return {"refused": rules[refusal](flag(True), mistake)}
    model, training = nodes(layers, weights), np.array(stages) == "train"
    weighted, passes = [node for node in model if node.weighted], np.arange(len(x))
    at_end, fitting = convert == "at-end", passes < len(x) - len(_AROUND_FITTING[1])
    freeze, reload = (None if epoch is None else 2 * epoch + 1 for epoch in (freeze_before, reload_before))

    # One row for the observers that are left on, and one for that which is disabled.
    enabled = [np.ones(len(x), bool), *([_disabled(len(x), reload, observe_in, rules)] if disable_one else [])]
    moves = np.array([_observing(switch, stages, fitting, observe_in, rules) for switch in enabled])
    quantized, moves = rules[prepared_with](observer, weighted if fuse else rules[quantized_unfused](weighted), moves)
    moves = moves & (fitting | (not at_end))  # a converted model has no observers
    tracking = _modes(training, freeze, reload, rules) == "train"
    outputs = {
        "quantized_layers": flag(len(quantized)),
        "observers_moved": flag(moves[0]),
        "statistics_moved": flag(tracking & any(node.batch_norm for node in model)),
        "weights_moved": flag(training),
    }
    changed = flag(False) if reload is None else rules[resuming](flag(False))
    if disable_one:
        outputs["disabled_observer_moved"] = flag(moves[1])
        outputs["disabled_observer_on"] = replace(flag(_switch(enabled[1], training, observe_in, rules)), optional=True)
        if "predict" in (observe_in or ()):  # a reloaded copy of the model predicts once
            changed = prediction_after_reload.under(rules)(changed)
    stripped, epoch = rules[stripped_layers](model), np.maximum(np.cumsum(training) - 1, 0)
    integer = len(rules[integer_layers]([node for node in weighted if node.name not in stripped]))
    outputs |= {
        "collections": replace(flag(_collections(trigger, epoch[fitting])), optional=trigger == "always"),
        "reload_changes_outputs": changed,
        "integer_layers_after_fitting": replace(flag(integer * at_end), optional=not at_end),
        "integer_layers": flag(integer),
    }
    return outputs | ({"script_changes_outputs": flag(False)} if script else {})


def _modes(training: Array, freeze: int | None, reload: int | None, rules: Rules) -> Array:
    """The batch norms' mode in each pass."""
    modes = np.where(training, "train", "eval")
    if freeze is None:
        return modes
    modes = rules[modes_in_use](np.where(training & (np.arange(len(modes)) >= freeze), "frozen", modes))
    return modes if reload is None else rules[modes_after_reload](modes, reload)


def _disabled(passes: int, reload: int | None, observe_in: list[Stage] | None, rules: Rules) -> Array:
    """In each pass, the switch of an observer that was disabled before fitting."""
    enabled: Array = np.zeros(passes, bool)
    if "validate" not in (observe_in or ()):
        enabled = rules[switch_after_check](enabled)
    return enabled if reload is None else rules[switch_after_reload](enabled, reload)


def _observing(
    enabled: Array, stages: list[Stage], fitting: Array, observe_in: list[Stage] | None, rules: Rules
) -> Array:
    """Mark the passes in which an observer with this switch moves."""
    chosen = np.isin(stages, ["train"] if observe_in is None else observe_in)
    if observe_in is None:  # the mode decides
        return rules[is_observing](Switches(enabled, chosen, chosen), rules)
    if "train" not in observe_in:
        chosen = rules[passes_without_training](chosen, fitting)
    return np.asarray(chosen & rules[switch_allows](enabled))


def _switch(enabled: Array, training: Array, observe_in: list[Stage] | None, rules: Rules) -> Array:
    """The disabled observer's own switch, after each training pass and at the end."""
    on = np.append(enabled[training], enabled[-1])
    in_training = np.arange(len(on)) < len(on) - 1
    if observe_in is not None:
        return np.asarray(on & (~in_training | ("train" in observe_in)))
    return rules[is_observing](Switches(on, np.ones_like(on), in_training), STANDARD)


def _collections(trigger: Trigger | int, epochs: Array) -> int:
    """How many of the passes of fitting, which lie in these epochs, go through the input's quantizer."""
    if not isinstance(trigger, str):
        return min(trigger, len(epochs))
    chosen = {"always": epochs >= 0, "never": epochs < 0, "even-epochs": epochs % 2 == 0}
    return int(chosen.get(trigger, epochs == epochs[-1]).sum())
