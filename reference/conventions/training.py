"""Why a training run can miss its goals."""

from qconform.reference.rules import Step


@Step
def ranges_keep_up() -> bool:
    return True


@ranges_keep_up.convention("ranges-lag-behind-training", advice="Lower the observers' momentum, or train for longer.")
def _lagging() -> bool:
    """The observers average so slowly that the activations outgrow their ranges and are clipped. The reference, trained
    with the same momentum, misses the goal too."""
    return False
