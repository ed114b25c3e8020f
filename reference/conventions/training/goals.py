"""The goals of a training run, and why it can miss them."""

from collections.abc import Callable
from dataclasses import replace

from qconform.reference.core.arrays import f64
from qconform.reference.core.expected import Expected
from qconform.reference.core.rules import Step

SPREAD_BASIS = "8 times the spread of 6 runs of the reference whose activations' rounding errors were drawn anew"
#: Trains on from a target's first grids. It gives the error, its spread, and the error had the ranges kept up.
Continued = Callable[[], tuple[float, float, float]]


def at_most(limit: float, own: float, reported: float | None, param: str) -> Expected:
    """The reference's own figure, with a bound that ends at the limit above it and at 0 below."""
    value = own if own <= limit else limit
    bound = limit - value if reported is not None and reported > value else value
    return Expected.within(f64(value), bound, f"up to the goal that `{param}` sets", featured=True)


@Step
def error_goal(goal: Expected, limit: float, continued: Continued) -> Expected:
    """What is due of a regressor whose error is past the `limit`."""
    return goal


@error_goal.convention(
    "ranges-lag-behind-training", redefines=True, advice="Lower the observers' momentum, or train for longer."
)
def _lagging(goal: Expected, limit: float, continued: Continued) -> Expected:
    """The observers average so slowly that the activations outgrow their ranges and are clipped. The reference, trained
    on from the same first ranges with the same momentum, ends with the same error."""
    lagging, spread, keeping_up = continued()
    return (
        Expected.within(f64(lagging), min(spread, lagging), SPREAD_BASIS, featured=True)
        if keeping_up <= limit
        else goal
    )


@Step
def size_goal(limit: float, reported: float | None) -> Expected:
    """The size of a converted file over that of the float one. Its codes take a quarter."""
    return at_most(limit, 0.25, reported, "max_size_ratio")


@size_goal.convention("float-weights-kept", fault=True, advice="Delete the unused parameters before you save.")
def _kept(limit: float, reported: float | None) -> Expected:
    """The converted model keeps its float weights beside the integer ones, so its file is larger than before."""
    rest = (reported or 0.0) - 1
    codes = size_goal.standard(limit, rest)
    # The codes are there too, so at least half of their quarter shows.
    return replace(codes, centres=(codes.value + 1,), radius=codes.radius if rest > codes.value else 0.125)


@Step
def saved_size(goal: Expected) -> Expected:
    return goal


@saved_size.convention(
    "weights-saved-as-floats", redefines=True, advice="Save in a format that stores the weights' codes."
)
def _floats(goal: Expected) -> Expected:
    """The converted file keeps the float weights, which are quantized as it is loaded, so it is no smaller."""
    return Expected.within(f64(1), 0.125, "half of what the codes would add", featured=True)
