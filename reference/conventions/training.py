"""Why a training run can miss its goals."""

from qconform.reference.core.rules import Step


@Step
def ranges_keep_up() -> bool:
    return True


@ranges_keep_up.convention(
    "ranges-lag-behind-training", redefines=True, advice="Lower the observers' momentum, or train for longer."
)
def _lagging() -> bool:
    """The observers average so slowly that the activations outgrow their ranges and are clipped. The reference, trained
    on from the same first ranges with the same momentum, ends with the same error."""
    return False


@Step
def float_copies() -> int:
    """How many copies of the float weights a converted model's file holds."""
    return 0


@float_copies.convention("float-weights-kept", fault=True, advice="Delete the unused parameters before you save.")
def _kept() -> int:
    """The converted model keeps its float weights beside the integer ones, so its file is larger than before."""
    return 1


@Step
def stores_codes() -> bool:
    return True


@stores_codes.convention(
    "weights-saved-as-floats", redefines=True, advice="Save in a format that stores the weights' codes."
)
def _floats() -> bool:
    """The converted file keeps the float weights, which are quantized as it is loaded, so it is no smaller."""
    return False
