"""The order of calls in `qat_lifecycle`, and the record of what each pass changed."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

from qconform.adapters.api import Array, Outputs, supported_if
from qconform.adapters.arguments.models import Layer, describe_model

LEARNING_RATE = 0.01
#: The name of an observer, a stage or a layer that no framework has, and no message holds by chance.
UNKNOWN = "no_such_name"
#: Copies of the tensors of `observers`, `statistics`, `weights` and, if there is one, the `disabled_observer`.
State = dict[str, list[Array]]
#: A state may also say, under this name, whether that observer's switch is on.
SWITCH = "switch"
Model = TypeVar("Model", bound="Fitting")


@dataclass(frozen=True)
class Fit:
    """The arguments of `qat_lifecycle`, less its batches."""

    weights: Array
    layers: list[dict[str, Any]]
    epochs: int
    stages: list[str]
    observe_in: list[str] | None
    observer: str | None
    trigger: Any
    disable_one: bool
    freeze_before: int | None
    reload_before: int | None
    fuse: bool
    convert: str
    script: bool
    mistake: str | None

    def model(self, factor: float = 1.0) -> list[Layer]:
        """A checkpoint is loaded into a model whose weights are `factor` times these, so that loading shows."""
        return describe_model(self.layers, self.weights * np.float32(factor))

    def require_no_trainer(self) -> None:
        """For a framework that leaves the loop of training to its user."""
        supported_if(
            self.trigger == "always" and self.mistake != "trigger", "it has no trigger for collecting statistics"
        )
        supported_if(self.convert == "later", "conversion is a call of its own, after fitting")
        supported_if(self.mistake != "stage", "it has no named stages")


class Fitting(Protocol):
    """A prepared model with its optimizer. Training makes one update on the mean square of the output."""

    def run(self, stage: str, x: Array) -> Array | None:
        """One pass of that stage. Predicting returns the output."""

    def state(self) -> State: ...

    def disable_one(self) -> None:
        """Switch off the activation observer that is nearest to the input."""

    def freeze(self) -> None:
        """Freeze the statistics of all batch norms."""

    def reloaded(self: Model) -> Model:
        """Save a checkpoint, and load it into a new model that was built with other weights."""

    def quantized_layers(self) -> int: ...

    def integer_layers(self) -> int | None:
        """Convert, and count the weighted layers that run on integers. None if the adapter omits that."""


@dataclass
class Changes:
    rows: list[dict[str, bool]] = field(default_factory=list)

    def note(self, before: State, after: State) -> None:
        def moved(group: str) -> bool:
            return not all(np.array_equal(*pair) for pair in zip(before[group], after[group], strict=True))

        self.rows.append({group: moved(group) for group in before if group != SWITCH})

    def outputs(self) -> Outputs:
        return {f"{group}_moved": np.array([row[group] for row in self.rows], np.int32) for group in self.rows[0]}


def switch_outputs(states: list[State]) -> Outputs:
    """From the states after each training pass and at the end."""
    if not all(SWITCH in state for state in states):
        return {}
    return {"disabled_observer_on": np.array([state[SWITCH][0] for state in states], np.int32).ravel()}


def differ(first: Any, second: Any) -> Array:
    if not np.isfinite(first).all() or np.ptp(first) == 0:
        raise RuntimeError("the model's outputs are all equal or not finite, so comparing them would prove nothing")
    return np.array(int(not np.array_equal(first, second)))


def refusal(configure: Callable[[bool], object], kind: type[Exception], quoted: str) -> Outputs:
    """`configure(False)` must work. Whether `configure(True)`, with the mistake, is refused is the result.

    A refusal is an exception of the `kind` that the framework uses for it, whose message has the mistaken value,
    `quoted`. Any other exception is an error, and so is one that the adapter raised itself.
    """
    configure(False)
    try:
        configure(True)
    except kind as error:
        *_, (raiser, _) = traceback.walk_tb(error.__traceback__)
        if quoted not in str(error) or raiser.f_globals.get("__name__", "").startswith("qconform."):
            raise
        return {"refused": np.array(1)}
    return {"refused": np.array(0)}


def lifecycle(network: Model, x: Array, fit: Fit) -> tuple[Model, Outputs]:
    """The model as it is after the passes, and the outputs. It has been converted if `integer_layers` does that."""
    outputs, changes, epoch = {"quantized_layers": np.array(network.quantized_layers())}, Changes(), 0
    after: list[State] = []
    if fit.disable_one:
        network.disable_one()
    for stage, batch in zip(fit.stages, x, strict=True):
        if stage == "train":
            if epoch == fit.freeze_before:
                network.freeze()
            if epoch == fit.reload_before:
                network = network.reloaded()
            epoch += 1
        before = network.state()
        network.run(stage, batch)
        after.append(network.state())
        changes.note(before, after[-1])
    outputs |= switch_outputs(
        [*(state for stage, state in zip(fit.stages, after, strict=True) if stage == "train"), after[-1]]
    )
    restored = network.reloaded()
    outputs["reload_changes_outputs"] = differ(network.run("predict", x[0]), restored.run("predict", x[0]))
    if (count := network.integer_layers()) is not None:
        outputs["integer_layers"] = np.array(count)
    return network, outputs | changes.outputs()
