"""The tensors and the output grid of a kernel that has no weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array, f32
from qconform.reference.tensors.grid import Grid, Scale, ZeroPoint, as_scale, as_zero_point


def _single(field: str, values: Array) -> Array:
    require(values.size == 1, field, f"has {values.size} values; give one for the whole tensor")
    return values.reshape(())


def whole_grid(name: str, scale: Scale, zero_point: ZeroPoint, dtype: str) -> Grid:
    """Check the params `<name>_scale` and `<name>_zero_point` of a grid that has every code of `dtype`."""
    limits = np.iinfo(dtype)
    return Grid(
        _single(f"{name}_scale", as_scale(f"{name}_scale", scale)),
        _single(f"{name}_zero_point", as_zero_point(f"{name}_zero_point", zero_point, limits.min, limits.max)),
        limits.min,
        limits.max,
    )


def output_grid(scale: float, zero_point: int, dtype: str, qmin: int, qmax: int, relu: bool = False) -> Grid:
    """The grid of `y`. A fused ReLU raises the lower clamp to the zero point."""
    whole = whole_grid("y", scale, zero_point, dtype)
    lowest = min(max(qmin, int(whole.zero_point)), qmax) if relu else qmin
    return Grid(whole.scale, whole.zero_point, lowest, qmax)


@dataclass(frozen=True)
class Operand:
    """Codes with one float32 scale and one zero point."""

    codes: Array
    scale: Array
    zero_point: Array

    @classmethod
    def of(cls, name: str, codes: Array, scale: float, zero_point: int) -> Operand:
        grid = whole_grid(name, scale, zero_point, codes.dtype.name)
        return cls(codes, grid.scale, grid.zero_point)

    @property
    def steps(self) -> Array:
        """The codes without their zero point. Float32 holds these exactly, and the product of two of 8 bits."""
        return f32(f32(self.codes) - self.zero_point)
