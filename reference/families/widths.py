"""Families of faults with a width in them: registers that overflow, and vector loops that leave a tail unwritten."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from qconform.reference.conventions.weighted.accumulation import accumulation, narrow_accumulator
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.expected import Outputs
from qconform.reference.core.registry import outputs_written
from qconform.reference.families.sites import terms_of
from qconform.reference.numerics.integers import saturated, wrapped
from qconform.reference.tensors.kernels.layer import Layer

#: The widths of a vector, in elements.
LANES = (2, 4, 8, 16, 32, 64, 128)
_OVERFLOWS = {"wrap": wrapped, "saturate": saturated}
_WIDER = "Keep products and their sums in 32 bits."
_MOST_PRODUCTS = 1 << 22

Overflow = Callable[[Array], Array]

narrow_accumulator.family(
    {
        f"accumulator-of-{bits}-bits-{verb}s": (
            f"The sum with its bias is held in {bits} bits, and {verb}s.",
            partial(overflow, bits=bits),
        )
        for bits in range(12, 33)
        for verb, overflow in _OVERFLOWS.items()
        if (bits, verb) != (32, "wrap")
    },
    _WIDER,
)


def _before_bias(overflow: Overflow, layer: Layer) -> Array:
    return overflow(f64(layer.sums))


def _in_turn(of_product: Overflow, of_total: Overflow, layer: Layer) -> Array:
    if layer.sums.size * (layer.w.size // layer.outputs) > _MOST_PRODUCTS:
        return of_total(f64(layer.sums))
    total = f64(0)
    for term in terms_of(layer)(True):
        total = of_total(total + of_product((term["x"] - layer.x_zero_point) * term["w"]))
    return total


accumulation.family(
    {
        f"sum-of-{bits}-bits-{verb}s": (
            f"The sum of the products is held in {bits} bits and {verb}s, before the bias is added.",
            partial(_before_bias, partial(overflow, bits=bits)),
        )
        for bits in range(12, 32)
        for verb, overflow in _OVERFLOWS.items()
    }
    | {
        f"running-sum-of-{bits}-bits-saturates": (
            f"The sum is held in {bits} bits, and saturates at every term.",
            partial(_in_turn, f64, partial(saturated, bits=bits)),
        )
        for bits in (16, 20, 24)
    }
    | {
        f"products-of-{bits}-bits-{verb}": (
            f"Each product is held in {bits} bits, and {verb}s.",
            partial(_in_turn, partial(overflow, bits=bits), f64),
        )
        for bits in (8, 15, 16)
        for verb, overflow in _OVERFLOWS.items()
    },
    _WIDER,
)


def _unwritten(width: int, loop: str, stale: bool, outputs: Outputs) -> Outputs:
    if "y" not in outputs or not outputs["y"].value.ndim or not outputs["y"].value.size:
        return outputs
    y = outputs["y"].value.copy()
    runs = {"elements": y.reshape(-1), "columns": y, "channels": np.moveaxis(y, 1, -1) if y.ndim == 4 else y}[loop]
    length = runs.shape[-1]
    start = length - length % width
    runs[..., start:] = runs[..., start - width : length - width] if stale and start else 0
    return outputs | {"y": replace(outputs["y"], centres=(y,))}


outputs_written.family(
    {
        f"tail-of-{width}-{loop}-{state}": (
            f"The {loop} after the last whole block of {width} are not computed, and {holds}.",
            partial(_unwritten, width, loop, state == "stale"),
        )
        for width in LANES[:-1]
        for loop in ("elements", "columns", "channels")
        for state, holds in (("unwritten", "stay 0"), ("stale", "repeat those of the block before"))
    },
    "Give the vector loop a scalar tail, or pad the tensor to whole blocks.",
)
