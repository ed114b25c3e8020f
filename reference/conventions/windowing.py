"""Which pixels a pooling window covers."""

import numpy as np

from qconform.reference.core.arrays import Array
from qconform.reference.core.rules import Step
from qconform.reference.tensors.convolution import Geometry, windows


@Step
def adds_window(start: int, end: int) -> bool:
    """Whether `ceil_mode` adds the window that would begin at `start`, where the image stops at `end`."""
    return start < end


@adds_window.convention(
    "window-starts-in-padding", redefines=True, advice="Pad less at the end, or turn ceil_mode off."
)
def _always(start: int, end: int) -> bool:
    """ceil_mode adds a last window even if it holds nothing of the image, so the output is a row or column larger."""
    return True


@Step
def candidates(x: Array, kernel: tuple[int, int], geometry: Geometry) -> Array:
    """The codes that compete in each window of a max pooling."""
    return windows(x, kernel, geometry, np.iinfo(x.dtype).min)


@candidates.convention("padding-repeats-border", fault=True, advice="Do not pad a dilated max pooling.")
def _repeated(x: Array, kernel: tuple[int, int], geometry: Geometry) -> Array:
    """A tap in the padding reads the nearest pixel. With dilation, that pixel may be no part of the window."""
    padded = np.pad(x, [(0, 0), (0, 0), *zip(geometry.before, geometry.after, strict=True)], mode="edge")
    return windows(padded, kernel, Geometry(geometry.stride, dilation=geometry.dilation))
