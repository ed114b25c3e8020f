"""What is done to an observer between batches, and which batches it then takes in."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from qconform.reference.core.arguments import require, require_choice
from qconform.reference.core.arrays import Array
from qconform.reference.core.rules import Rules, Step

Event = Literal["disable", "enable", "eval", "train", "reload", "empty"]
#: For each batch, what happens just before it.
Events = list[list[Event]] | None


class Switches(NamedTuple):
    """One flag a batch."""

    enabled: Array
    training: Array
    #: The last of the two to be set was turned on.
    latest: Array


@Step
def mode_allows(training: Array) -> Array:
    return training


@mode_allows.convention(
    "observes-in-evaluation-mode", redefines=True, advice="Disable the observers before you validate."
)
def _also_in_evaluation(training: Array) -> Array:
    """Evaluation mode does not stop the observer, so validation data moves its range."""
    return np.ones_like(training)


@Step
def switch_allows(enabled: Array) -> Array:
    return enabled


@switch_allows.convention("disabling-ignored", fault=True, advice="Keep data away from an observer that must not move.")
def _no_switch(enabled: Array) -> Array:
    """A disabled or frozen observer goes on moving."""
    return np.ones_like(enabled)


@Step
def is_observing(switches: Switches, rules: Rules) -> Array:
    return np.asarray(rules[switch_allows](switches.enabled) & rules[mode_allows](switches.training))


@is_observing.convention(
    "training-mode-enables-observer", fault=True, advice="Disable the observers again after every change of mode."
)
def _one_flag(switches: Switches, rules: Rules) -> Array:
    """The mode and the switch are one flag, so returning to training starts an observer that was disabled."""
    return switches.latest


@Step
def fresh_starts(reloads: Array) -> Array:
    """Mark the batches before which the observer forgets all, given those before which it is reloaded."""
    return np.zeros_like(reloads)


@fresh_starts.convention("state-lost-on-reload", fault=True, advice="Calibrate again after loading a checkpoint.")
def _lost(reloads: Array) -> Array:
    """The observer's state is not in its checkpoint, so a reloaded one starts afresh without a word."""
    return reloads


@Step
def taken_batches(observing: Array, empty: Array) -> Array:
    return np.asarray(observing & ~empty)


@taken_batches.convention("empty-batch-taken-in", fault=True, advice="Keep empty batches away from the observer.")
def _taken_in(observing: Array, empty: Array) -> Array:
    """An empty batch is averaged in with the extremes of nothing, inf and -inf. That ruins the range, or pulls it
    toward zero where each batch's range is first widened to hold zero."""
    return observing


@dataclass(frozen=True)
class Schedule:
    """One flag a batch."""

    observed: Array
    #: The observer forgets all before this batch.
    restarts: Array
    empty: Array
    training: Array

    @classmethod
    def of(cls, events: Events, count: int, rules: Rules) -> "Schedule":
        """Play the events.

        >>> Schedule.of([[], ["eval"], [], ["train"]], 4, Rules()).observed.tolist()
        [True, False, False, True]
        """
        if events is None:
            return cls(np.ones(count, bool), np.zeros(count, bool), np.zeros(count, bool), np.ones(count, bool))
        require(len(events) == count, "events", f"has {len(events)} entries; give a list for each of {count} batches")
        switches = _played(events)
        reloads, empty = (np.array([event in before for before in events]) for event in ("reload", "empty"))
        observing = rules[is_observing](switches, rules)
        observed = rules[taken_batches](observing, empty) if empty.any() else observing
        return cls(observed, rules[fresh_starts](reloads) if reloads.any() else reloads, empty, switches.training)

    def lives(self) -> list[Array]:
        """The indices of the batches, split wherever the observer starts afresh."""
        parts = np.split(np.arange(len(self.observed)), np.flatnonzero(self.restarts))
        return [part for part in parts if part.size]

    def first_of_life(self) -> Array:
        """For each batch, the index of the first that the same observer was shown."""
        return np.maximum.accumulate(np.where(self.restarts, np.arange(len(self.restarts)), 0))


def _played(events: list[list[Event]]) -> Switches:
    enabled = training = latest = True
    rows = []
    for before in events:
        for event in before:
            require_choice("events", event, get_args(Event))
            if event in ("enable", "disable"):
                enabled = latest = event == "enable"
            elif event in ("train", "eval"):
                training = latest = event == "train"
            elif event == "reload":
                problem = "reloads a stopped observer, and a checkpoint need not hold that; reload first, then stop it"
                require(enabled and training, "events", problem)
        rows.append((enabled, training, latest))
    return Switches(*np.array(rows).T)
