"""From parameters that an observer was given to the grid that it quantizes on."""

import numpy as np

from qconform.reference.core.arrays import f32
from qconform.reference.core.rules import Step
from qconform.reference.tensors.grid import Grid


@Step
def given_grid(grid: Grid) -> Grid:
    return grid


@given_grid.convention("bit-width-ignored", fault=True, advice="Use a fixed range with 8 bits only.")
def _eight_bits(grid: Grid) -> Grid:
    """The given range is cut into the steps of 8 bits, however few bits were asked for."""
    narrow = (grid.qmax - grid.qmin) % 2 == 0
    steps = 254 if narrow else 255
    scale = f32((grid.high - grid.low) / f32(steps))
    return Grid(scale, f32(np.floor(-grid.low / scale + f32(0.5))), 0, steps)
