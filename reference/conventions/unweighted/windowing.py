"""Which pixels a pooling window covers."""

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.core.rules import Step
from qconform.reference.tensors.kernels.convolution import Geometry, windows


@Step
def ceil_padding(overhang: int, start: int, end: int) -> int:
    """The padding that `ceil_mode` adds for a last window at `start`, where the image stops at `end`."""
    return overhang if start < end else 0


@ceil_padding.convention(
    "window-starts-in-padding", redefines=True, advice="Pad less at the end, or turn ceil_mode off."
)
def _always(overhang: int, start: int, end: int) -> int:
    """ceil_mode adds a last window even if it holds nothing of the image, so the output is a row or column larger."""
    return overhang


@Step
def candidates(x: Array, kernel: tuple[int, int], geometry: Geometry) -> Array:
    """The codes that compete in each window of a max pooling."""
    return windows(x, kernel, geometry, np.iinfo(x.dtype).min)


@candidates.convention("padding-repeats-border", fault=True, advice="Do not pad a dilated max pooling.")
def _repeated(x: Array, kernel: tuple[int, int], geometry: Geometry) -> Array:
    """A tap in the padding reads the nearest pixel. With dilation, that pixel may be no part of the window."""
    padded = np.pad(x, [(0, 0), (0, 0), *zip(geometry.before, geometry.after, strict=True)], mode="edge")
    return windows(padded, kernel, Geometry(geometry.stride, dilation=geometry.dilation))
