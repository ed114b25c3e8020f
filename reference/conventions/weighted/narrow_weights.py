"""Reading weights of 4 bits, which are stored two to a byte."""

from dataclasses import replace

import numpy as np

from qconform.reference.core.rules import Step
from qconform.reference.tensors.kernels.layer import Layer


@Step
def unpacked_filters(layer: Layer) -> Layer:
    """The convolution with the weights that the kernel finds in their bytes."""
    return layer


@unpacked_filters.convention("packed-weights-read-as-int8", fault=True, advice="Give this layer 8-bit weights.")
def _not_unpacked(layer: Layer) -> Layer:
    """A depthwise kernel takes each byte of its 4-bit weights for one int8 weight. The later half of its taps then lie
    past the end of the weights, and only outputs to which those add nothing can be predicted."""
    stored = np.moveaxis(layer.w, 0, -1)
    nibbles = np.zeros(2 * stored.size, np.uint8)
    nibbles[: stored.size] = stored.ravel() & 15
    found = (nibbles[::2] | nibbles[1::2] << 4).view(np.int8)
    return replace(layer, w=np.moveaxis(found.reshape(stored.shape), -1, 0))
