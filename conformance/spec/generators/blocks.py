"""Generators that aim at the case's own block format."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from qconform.reference.blocks.blockwise.schemes import dequantized, quantized
from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.blockwise.blocking import Blocking
from qconform.reference.tensors.blockwise.elements import E8M0, Codebook, Element, Floats, Integers
from qconform.spec.generators import Source, check_shape, generator
from qconform.spec.generators.basic import normal
from qconform.spec.generators.quantize import nudge

Pattern = Literal["normal", "ties", "peaks", "zero", "constant", "positive", "negative", "outlier", "mirrored"]

#: Each puts the ties elsewhere.
_DEFINITIONS = ("block-peak-at-half-range", "block-peak-at-lowest-code", "offset-at-peak-with-exact-zero")
#: Significands at which a rule for the shared exponent goes up, and six times two ties of E4M3.
_PEAKS = (1, 1.5, 1.75, 1.875, 1.9375, 1.59375, 1.78125)


def _blocking(source: Source, shape: list[int]) -> Blocking:
    require("format" in source.arguments, "generator", "needs an op with a block format; choose another")
    require(len(shape) == 2 and check_shape(shape), "shape", f"is {shape}; give [rows, columns]")
    return Blocking.given(source.arguments, tuple(shape))


def _ladder(exponents: list[int], blocking: Blocking) -> Array:
    """One exponent a block, rising evenly."""
    fits = len(exponents) in (1, 2) and max(map(abs, exponents)) <= 200
    require(fits, "exponents", f"is {exponents}; give one exponent, or the first and the last, within ±200")
    count = blocking.grid[0] * blocking.grid[1]
    rise = np.arange(count) * (exponents[-1] - exponents[0]) // max(count - 1, 1)
    return np.asarray(exponents[0] + rise).reshape(*blocking.grid, 1)


@generator
def weight_blocks(source: Source, shape: list[int], patterns: list[Pattern], exponents: list[int]) -> Array:
    """Weights whose blocks take the `patterns` in turn. Their sizes are about 2 to the power of `exponents`: one for
    all blocks, or a range from the first block to the last."""
    blocking = _blocking(source, shape)
    require(patterns, "patterns", "is empty; give one or more")
    base = blocking.split(normal(source, shape))
    base = base / np.maximum(np.abs(base).max(-1, keepdims=True), 2.0**-40)
    number = np.arange(base.shape[0] * base.shape[1]).reshape(*blocking.grid, 1)
    place, size = np.arange(base.shape[-1]), 1 + source.unit([*blocking.grid, 1]) * 0.99
    sign, turn = np.where(number // len(patterns) % 2, -1, 1), number // len(patterns)
    peak = nudge(np.take(_PEAKS, turn // 3, mode="wrap"), turn % 3 - 1, blocking.real.name)
    shapes = {
        "peaks": base * peak,
        "zero": 0 * size,
        "constant": sign * size,
        "positive": size * (0.9 + base / 10),
        "negative": -size * (0.9 + base / 10),
        "outlier": size * np.where(place == turn % len(place), sign, base / 1000),
        "mirrored": size * np.where(place < 2, sign * (1 - 2 * place), base / 2),
    }
    chosen = [number % len(patterns) == index for index in range(len(patterns))]
    blocks = np.select(chosen, [shapes.get(name, base * size) for name in patterns])
    x = blocking.real.nearest(blocking.join(np.ldexp(blocks, _ladder(exponents, blocking))))
    if "ties" not in patterns:
        return x
    tied = [_on_ties(source, x, blocking, Rules.named(*names)) for names in ((), *zip(_DEFINITIONS))]
    ties = np.choose(blocking.join(turn % len(tied)), tied)
    return np.where(blocking.join(np.take(np.array(patterns) == "ties", number, mode="wrap")), ties, x)


def _on_ties(source: Source, x: Array, blocking: Blocking, rules: Rules) -> Array:
    """All but the ends of each block move to halfway between two codes, or one ulp to either side."""
    parts, element = quantized(x, blocking, rules), blocking.format.element
    if blocking.format.scheme.startswith("ggml"):  # whose codes come from the scale before it is rounded
        x = blocking.real.nearest(dequantized(parts, blocking))
    levels = _levels(element)
    halfway = ((levels[1:] + levels[:-1]) / 2)[source.integers(list(x.shape), 0, len(levels) - 2)]
    ties = nudge(
        dequantized(parts | {"codes": halfway}, blocking), source.integers(list(x.shape), -1, 1), blocking.real.name
    )
    low, high = (blocking.join(end(blocking.split(x), -1, keepdims=True)) for end in (np.min, np.max))
    return np.where((low < x) & (x < high) & (low < ties) & (ties < high), ties, x)


def _levels(element: Element) -> Array:
    if isinstance(element, Integers):
        return f64((element.lowest + np.arange(2**element.bits)) * element.unit)
    return f64((element if isinstance(element, Codebook) else element.codebook).levels)


@generator
def stored_codes(source: Source, shape: list[int], finite: bool = True) -> Array:
    """Every code that the shape has room for, in a random order. Unless `finite`, NaN and infinity too."""
    element = _blocking(source, shape).format.element
    codes = element.values(np.arange(2**element.bits, dtype=np.uint8))
    order = np.argsort(source.unit([check_shape(shape)]), kind="stable").reshape(shape)
    return np.take(codes[np.isfinite(codes)] if finite else codes, order, mode="wrap")


@generator
def stored_scales(source: Source, shape: list[int], exponents: list[int], signed: bool = False) -> Array:
    """A scale or an offset for each block of weights of this shape. `exponents` are as in `weight_blocks`."""
    blocking = _blocking(source, shape)
    kind, grid = blocking.format.scales["scale"], list(blocking.grid)
    values = np.ldexp(1 if kind is E8M0 else 1 + source.unit(grid), _ladder(exponents, blocking)[..., 0])
    rounded: Callable[[Array], Array] = kind.nearest if isinstance(kind, Floats) else f32
    return rounded(values * np.where(signed & (source.unit(grid) < 0.5), -1, 1))


@generator
def stored_zero_points(source: Source, shape: list[int]) -> Array:
    """Any code, for each block of weights of this shape."""
    blocking = _blocking(source, shape)
    return source.integers(list(blocking.grid), *blocking.format.element.limits)


@generator
def stored_bytes(source: Source, shape: list[int], exponents: list[int]) -> Array:
    """Random bytes for weights of this shape. Their scales have these `exponents`, and either sign if float16."""
    blocking = _blocking(source, shape)
    record = blocking.format
    parts = record.unpack(
        source.integers(list(record.packed_shape(blocking.shape)), 0, 255).astype(np.uint8), blocking.shape
    )
    for name in sorted(parts.keys() & {"scale", "offset"}):
        parts[name] = stored_scales(source, shape, exponents, signed=record.element.storage != "float32")
    return record.pack(parts)
