"""Settings that a user can change to step around a cause, and the trial that each must pass before it is offered."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qconform.base.errors import UserError
from qconform.port.gap import Gap
from qconform.port.sides import Pairing
from qconform.reference.core.arguments import InvalidArgument
from qconform.reference.core.registry import Arguments
from qconform.spec.case import Prepared
from qconform.targets.manifest import Target

#: One input can agree by chance.
_FEWEST_FRESH = 3


@dataclass(frozen=True)
class Remedy:
    setting: str
    #: How many of the inputs that it was tried on were fresh.
    fresh: int
    #: On all of them, without the setting and with it. It is verified if nothing moves with it.
    before: Gap
    after: Gap


@dataclass(frozen=True)
class Trial:
    """An input on which the two sides differ for the cause."""

    pairing: Pairing
    #: The seed that generated it, if one did.
    seed: int | None = None


def _changed(suffix: str, change: Callable[[Any], Any]) -> Callable[[Arguments], Arguments]:
    def setting(arguments: Arguments) -> Arguments:
        names = (name for name in arguments if name.endswith(suffix) and name != "grad_scale")
        return {name: change(np.asarray(arguments[name])).tolist() for name in names if arguments[name] is not None}

    return setting


def _seven_bits(operand: str) -> Callable[[Arguments], Arguments]:
    """The same real values, on a grid of half as many codes."""

    def setting(arguments: Arguments) -> Arguments:
        scale, zero_point = f"{operand}_scale", f"{operand}_zero_point"
        if not {operand, "w", scale, zero_point} <= arguments.keys():
            return {}
        halved = {name: arguments[name] // 2 for name in (operand, "bias") if arguments.get(name) is not None}
        grid = {scale: np.multiply(arguments[scale], 2), zero_point: np.floor_divide(arguments[zero_point], 2)}
        return halved | {name: value.tolist() for name, value in grid.items()}

    return setting


#: Each gives the arguments that it changes.
_SETTINGS = {
    "keep the weights to 7 bits": _seven_bits("w"),
    "keep the activations to 7 bits": _seven_bits("x"),
    "use scales that are powers of two": _changed("scale", lambda scale: np.exp2(np.rint(np.log2(scale)))),
    "use a zero point of 0": _changed("zero_point", np.zeros_like),
}


def best_remedy(side: int, fresh: Sequence[Trial], seen: Sequence[Trial]) -> Remedy | None:
    """One after which nothing moves, on the fresh inputs and on those already seen. Or one that halves what does."""
    if len(fresh) < _FEWEST_FRESH:
        return None
    trials = [*seen, *fresh]
    before, helping = Gap.total(trial.pairing.gap for trial in trials), []
    for setting, tried in _candidates(side, trials):
        if after := _if_smaller(before, tried):
            if not after.moved:
                return Remedy(setting, len(fresh), before, after)
            helping.append(Remedy(setting, len(fresh), before, after))
    return min(helping, key=lambda remedy: remedy.after.moved, default=None)


def _if_smaller(before: Gap, tried: Iterator[Pairing | None]) -> Gap | None:
    after = Gap()
    for pairing in tried:
        if pairing is None or not pairing.ran:
            return None
        after = Gap.total([after, pairing.gap])
        if 2 * after.moved > before.moved or after.steps > before.steps:
            return None
    return after


def _candidates(side: int, trials: Sequence[Trial]) -> Iterator[tuple[str, Iterator[Pairing | None]]]:
    for words, setting in _SETTINGS.items():
        changed = ((trial.pairing, new) for trial in trials for new in _under(setting, trial))
        yield words, (pairing.again(new) if new else None for pairing, new in changed)
    for sibling in trials[0].pairing.targets[side].framework.targets:
        yield f"use {sibling.name}", (_in_place_of(trial.pairing, side, sibling) for trial in trials)


def _under(setting: Callable[[Arguments], Arguments], trial: Trial) -> Iterator[Prepared | None]:
    """The same input under the setting; and, since a new grid has new ties, an input that is aimed at those.

    None if the setting changes nothing, or if the op refuses it.
    """
    prepared, case = trial.pairing.prepared, trial.pairing.prepared.case
    try:
        with np.errstate(all="ignore"):
            changes = setting(prepared.arguments)
        yield case.given(prepared.arguments | changes) if changes else None
        if trial.seed is not None and changes.keys().isdisjoint(case.op.inputs):
            yield replace(case, params=case.params | changes, expect={}).prepare(trial.seed)
    except (UserError, InvalidArgument):
        yield None


def _in_place_of(pairing: Pairing, side: int, sibling: Target) -> Pairing | None:
    """None unless the sibling is another native way to get all the outputs."""
    if sibling == pairing.targets[side]:
        return None
    source, destination = (sibling if index == side else pairing.targets[index] for index in (0, 1))
    new = Pairing.on(pairing.session, pairing.prepared, (source, destination))
    reply = new.replies[side]
    return new if reply.native and reply.omitted.keys() <= pairing.replies[side].omitted.keys() else None
