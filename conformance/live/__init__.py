"""Compare a float model with its quantized form, in your own process: PyTorch, Paddle, MegEngine or Keras.

Each function leaves both models as they were, and raises `ValueError`, with the next step, for bad input.

`batches` is any iterable. An item is a tensor or NumPy array, a tuple or list of the model's arguments, or a dict of
them by name. `layers` picks layers or submodules by name, or by their class in the float model.
"""

from collections.abc import Iterable
from typing import Any

from qconform.live.comparison import Comparison
from qconform.live.measure import measure

__all__ = ["Comparison", "compare_activations", "compare_shadow", "compare_weights"]


def compare_weights(
    float_model: Any, quantized_model: Any, *, layers: Iterable[str | type] | None = None
) -> Comparison:
    """Compare each quantized weight with the float one, into which a fused batch norm is folded first."""
    return measure("weights", float_model, quantized_model, None, layers)


def compare_activations(
    float_model: Any, quantized_model: Any, batches: Iterable[Any], *, layers: Iterable[str | type] | None = None
) -> Comparison:
    """Run both models and compare each layer's output, so that a row includes the error of all layers before it."""
    return measure("activations", float_model, quantized_model, batches, layers)


def compare_shadow(
    float_model: Any, quantized_model: Any, batches: Iterable[Any], *, layers: Iterable[str | type] | None = None
) -> Comparison:
    """Give each quantized layer and its float original the same input, so that a row shows only that layer's error."""
    return measure("shadow", float_model, quantized_model, batches, layers)
