"""What may change, and when, while a prepared model is fitted, validated, tested, saved and converted."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from qconform.reference.conventions.converting import runs_on_integers
from qconform.reference.conventions.lifecycle import (
    check_keeps_switches,
    checkpoint_holds_freezing,
    checkpoint_holds_switches,
    fake_quantizes,
    quantizes_unfused,
    refuses,
    resuming_keeps_ranges,
    validation_has_its_own_switch,
)
from qconform.reference.conventions.normalization import freezes
from qconform.reference.conventions.regridding import stripped_layers
from qconform.reference.conventions.schedule import Switches, is_observing, switch_allows
from qconform.reference.core.arguments import require, require_choice
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Outputs
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import STANDARD, Rules
from qconform.reference.models.description import Layers, complete_model, nodes
from qconform.reference.models.record import flag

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
        return {"refused": flag(rules[refuses](mistake))}
    model, training = nodes(layers, weights), np.array(stages) == "train"
    epoch = np.maximum(np.cumsum(training) - 1, 0)
    quantizes = rules[fake_quantizes](observer)

    def since(event: int | None) -> Array:
        """Mark the passes from that epoch's training batch on."""
        return np.zeros(len(x), bool) if event is None else np.arange(len(x)) > 2 * event

    at_end, fitting = convert == "at-end", np.arange(len(x)) < len(x) - len(_AROUND_FITTING[1])

    def observing(enabled: Array) -> Array:
        """Mark the passes in which an observer moves. A converted model has none."""
        chosen = np.isin(stages, ["train"] if observe_in is None else observe_in)
        if observe_in is None:  # the mode decides
            pairs = zip(enabled.tolist(), chosen.tolist(), strict=True)
            moves = np.array([rules[is_observing](Switches(on, mode, mode), rules) for on, mode in pairs])
        else:
            moves = (enabled | rules[switch_allows](False)) & chosen
            if "train" not in observe_in and not rules[validation_has_its_own_switch]():
                moves[1:] &= ~fitting[1:]
        return np.asarray((moves | (not quantizes)) & (fitting | (not at_end)))

    frozen = since(freeze_before) & rules[freezes]() if freeze_before is not None else since(None)
    if None not in (freeze_before, reload_before) and not rules[checkpoint_holds_freezing]():
        frozen &= ~(since(reload_before) & (since(freeze_before).sum() >= since(reload_before).sum()))
    weighted = [node for node in model if node.weighted]
    outputs = {
        "quantized_layers": flag(sum(fuse or rules[quantizes_unfused](node) for node in weighted) * quantizes),
        "observers_moved": flag(observing(np.ones(len(x), bool))),
        "statistics_moved": flag(training & ~frozen & any(node.batch_norm for node in model)),
        "weights_moved": flag(training),
    }
    if disable_one:
        forgotten = reload_before is not None and not rules[checkpoint_holds_switches]()
        undone = "validate" not in (observe_in or ()) and not rules[check_keeps_switches]()
        enabled = since(0 if undone else reload_before) & (forgotten or undone)
        outputs["disabled_observer_moved"] = flag(observing(enabled))
        outputs["disabled_observer_on"] = replace(flag(_switch(enabled, training, observe_in, rules)), optional=True)
    twin_observes = disable_one and "predict" in (observe_in or ()) and not rules[checkpoint_holds_switches]()
    stripped = rules[stripped_layers](model)
    integer_layers = sum(rules[runs_on_integers](node) for node in weighted if node.name not in stripped)
    outputs |= {
        "collections": replace(flag(_collections(trigger, epoch[fitting])), optional=trigger == "always"),
        "reload_changes_outputs": flag(
            twin_observes or (reload_before is not None and not rules[resuming_keeps_ranges]())
        ),
        "integer_layers_after_fitting": replace(flag(integer_layers * at_end), optional=not at_end),
        "integer_layers": flag(integer_layers),
    }
    return outputs | ({"script_changes_outputs": flag(False)} if script else {})


def _switch(enabled: Array, training: Array, observe_in: list[Stage] | None, rules: Rules) -> list[bool]:
    """The disabled observer's own switch, after each training pass and at the end."""
    moments = [*((on, True) for on in enabled[training].tolist()), (bool(enabled[-1]), False)]
    if observe_in is not None:
        return [on and (not mode or "train" in observe_in) for on, mode in moments]
    return [rules[is_observing](Switches(on, True, mode), STANDARD) for on, mode in moments]


def _collections(trigger: Trigger | int, epochs: Array) -> int:
    """How many of the passes of fitting, which lie in these epochs, go through the input's quantizer."""
    if not isinstance(trigger, str):
        return min(trigger, len(epochs))
    chosen = {"always": epochs >= 0, "never": epochs < 0, "even-epochs": epochs % 2 == 0}
    return int(chosen.get(trigger, epochs == epochs[-1]).sum())
