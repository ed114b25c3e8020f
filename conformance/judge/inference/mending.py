"""Adding the plain bugs and the listed conventions that a formula cannot stand for, one at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from qconform.judge.inference.floats import dequantizers
from qconform.judge.search import Choice, Observation, missed, within
from qconform.reference.core.arrays import f64
from qconform.reference.core.registry import arguments_read
from qconform.reference.core.rules import CONVENTIONS, Convention, Rules
from qconform.reference.families.formulas import formula
from qconform.reference.families.sites import SITES

_MOST_ADDED = 4
_FINALISTS = 6
#: Larger tensors are not tried under every bug.
_LARGEST = 300_000


def changed(choice: Choice, convention: Convention) -> Choice:
    return frozenset([*(member for member in choice if member.step is not convention.step), convention])


def is_far(observation: Observation, choice: Choice) -> bool:
    """Whether it misses by more than one step, as an overflow or a misread argument does."""
    for name, expected in observation.under(Rules(choice)).items():
        if (actual := observation.actual.get(name)) is not None:
            if actual.shape != expected.value.shape or expected.one_step is None:
                return True
            with np.errstate(all="ignore"):
                if (np.abs(f64(actual) - expected.value) > 1.5 * expected.one_step).any():
                    return True
    return False


def _moves(observation: Observation, choice: Choice) -> Iterator[Choice]:
    far = is_far(observation, choice)
    for step in sorted(observation.trial(choice)[1], key=lambda step: (step.name, step.standard.__module__)):
        if step is SITES["dequantize"].step:
            yield from (changed(choice, formula(SITES["dequantize"], form)) for form in dequantizers())
        for convention in (*step.conventions, *step.rare):
            if far or (convention.name in CONVENTIONS.listed and step is not arguments_read):
                yield changed(choice, convention)
    yield from (choice - {member} for member in sorted(choice, key=lambda member: member.name))


def mended(observations: Sequence[Observation], focus: Observation, choice: Choice) -> Choice:
    """Every change is tried on `focus`. It is kept if it mends much of that, and does the others no harm."""
    for _ in range(_MOST_ADDED):
        left = missed([focus], choice)
        if not left or focus.size > _LARGEST:
            break
        scores = {move: missed([focus], move) for move in _moves(focus, choice)}
        better = sorted((move for move in scores if 4 * scores[move] <= 3 * left), key=scores.__getitem__)
        limit = missed(observations, choice) - 1
        harmless = [move for move in better[:_FINALISTS] if within(observations, move, limit)]
        if not harmless:
            break
        choice = min(harmless, key=lambda move: missed(observations, move))
    return choice
