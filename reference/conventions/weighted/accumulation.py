"""Summing the products of a weighted kernel."""

import functools
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.rules import Rules, Step
from qconform.reference.numerics.integers import wrapped
from qconform.reference.tensors.kernels.layer import Layer

_ADVICE = "Keep activations or weights to 7 bits, or use a kernel that adds in 32 bits, as most do on CPUs with VNNI."


@Step
def weights_in_use(layer: Layer) -> Layer:
    """The layer with the weights that the kernel really multiplies by."""
    return layer


@Step
def weight_scales_in_use(layer: Layer) -> Layer:
    """The layer with the scales that the kernel really gives its weights, and the codes that follow from them."""
    return layer


@Step
def transposed_weights(layer: Layer) -> Layer:
    return layer


@transposed_weights.convention(
    "weight-channels-scrambled", fault=True, advice="Use as many output channels as input channels, or another engine."
)
def _scrambled(layer: Layer) -> Layer:
    """The weights' input and output axes are swapped twice, both times as if they were [out, in], so filters
    land on the wrong channels unless the two counts are equal."""
    return _scramble(layer)


@functools.lru_cache(maxsize=16)
def _scramble(layer: Layer) -> Layer:
    assert layer.geometry is not None
    w = layer.w.reshape(layer.geometry.groups, -1, *layer.w.shape[1:])
    swapped = w.swapaxes(1, 2).shape
    return replace(layer, w=w.reshape(swapped).swapaxes(1, 2).reshape(swapped).swapaxes(1, 2).reshape(layer.w.shape))


@Step
def blocks_of_terms(layer: Layer) -> Layer:
    """A matrix product with the terms of its sums laid out as the kernel pairs them."""
    return layer


@blocks_of_terms.convention("pairs-restart-at-half")
def _in_halves(layer: Layer) -> Layer:
    """A sum of 257 to 767 products is taken in two halves. If the first has an odd length, other neighbours are paired
    in the second, which shows only where pairs saturate."""
    half, filler = (layer.x.shape[-1] + 1) // 2, 128 * (layer.w.dtype.kind == "u")
    return replace(layer, x=np.insert(layer.x, half, layer.x_zero_point, -1), w=np.insert(layer.w, half, filler, -1))


def in_blocks(layer: Layer, rules: Rules) -> Layer:
    terms = layer.x.shape[-1]
    has_odd_half = layer.geometry is None and 256 < terms < 768 and (terms + 1) // 2 % 2
    return rules[blocks_of_terms](layer) if has_odd_half else layer


@Step
def accumulation(layer: Layer) -> Array:
    return layer.sums


def _firsts(taps: tuple[int, ...], across_taps: bool) -> Array:
    """Where each pair starts among a sum's terms. They lie in runs, within which neighbours are paired."""
    down, across, channels = taps
    runs = np.arange(down * across * channels).reshape(1 if across_taps else down * across, -1)
    return runs[:, :-1:2].ravel()


_SATURATED: WeakKeyDictionary[Layer, dict[bool, Array]] = WeakKeyDictionary()


def saturated_pairs(layer: Layer, *, across_taps: bool) -> Array:
    """`_saturate`, worked out once for each layer."""
    known = _SATURATED.setdefault(layer, {})
    if across_taps not in known:
        known[across_taps] = _saturate(layer, across_taps)
    return known[across_taps]


def _saturate(layer: Layer, across_taps: bool) -> Array:
    """The sums as x86's PMADDUBSW leaves them. It multiplies unsigned activations by signed weights, and adds each two
    neighbours into an int16. Zero points are corrected for afterwards, in 32 bits."""
    if (layer.geometry is None and not across_taps) or layer.x.itemsize > 1:
        return layer.sums
    shift = 128 if layer.x.dtype.kind == "i" else 0
    x = (layer.x.astype(np.int16) + shift).astype(np.uint8)
    fill = layer.x_zero_point + shift if across_taps else 0  # a kernel that goes tap by tap skips the padding
    w_shift = 128 if layer.w.dtype.kind == "u" else 0
    heaviest = max(int(layer.w.max()) - w_shift, w_shift - int(layer.w.min()))
    largest = max(int(x.max()), fill)
    if 2 * largest * heaviest < 2**15 or heaviest > 128:  # PMADDUBSW takes bytes
        return layer.sums
    patches, filters = layer.terms(x, fill)
    taps, axes = filters.shape[-3:], (-4, -3) if layer.geometry else (-1,)
    weights, firsts = filters.reshape(*filters.shape[:-3], -1).astype(np.int16) - w_shift, _firsts(taps, across_taps)
    lost: Array = np.zeros(np.broadcast_shapes(patches.shape[:-3], filters.shape[:-3]))
    # Few pairs of a trained layer are heavy enough to saturate, so each output channel gathers only those.
    for channel in np.ndindex(*(lost.shape[axis] for axis in axes)):
        place = (..., *channel, *[slice(None)] * (2 if layer.geometry else 0))
        own = weights[(*place, slice(None))].astype(np.int32)
        heavy = np.abs(own[..., firsts] + own[..., firsts + 1]) * largest >= 2**15
        if (chosen := firsts[heavy.any(axis=tuple(range(heavy.ndim - 1)))]).size:
            inputs = patches[:, channel[0], 0] if layer.geometry else patches[..., 0, :, :, :]
            pairs = sum(
                inputs[(..., *np.unravel_index(terms, taps))] * own[..., terms] for terms in (chosen, chosen + 1)
            )
            lost[place] = (pairs - np.clip(pairs, -(2**15), 2**15 - 1)).sum(-1, dtype=np.int64)
    return f64(layer.sums - lost.reshape(layer.sums.shape))


@accumulation.convention("product-pairs-saturate", fault=True, advice=_ADVICE)
def _pairs_saturate(layer: Layer) -> Array:
    """Each two neighbouring products of an unsigned activation and a weight are added in 16 bits, and saturate."""
    return saturated_pairs(layer, across_taps=True)


@accumulation.convention("channel-pairs-saturate", fault=True, advice=_ADVICE)
def _channel_pairs_saturate(layer: Layer) -> Array:
    """At each tap of a filter that is not in the padding, the products of two neighbouring channels are added in 16
    bits, and saturate."""
    return saturated_pairs(layer, across_taps=False)


@accumulation.effect
def linear_as_filter(rules: Rules) -> Rules:
    """The rules for a model's linear layer, which a runtime may run as a filter with one tap."""
    return rules


@linear_as_filter.of("channel-pairs-saturate")
def _one_tap(rules: Rules) -> Rules:
    return Rules.named("product-pairs-saturate")


@accumulation.convention("matrix-sums-in-float32", fault=True, advice="Keep sums of products below 2^24.")
def _in_float32(layer: Layer) -> Array:
    """The running sum of a matrix product passes through float32 at every term, so above 2^24 it drifts."""
    if layer.geometry is not None or layer.sums.dtype == np.float32:
        return layer.sums
    x, w = f32(layer.x) - f32(layer.x_zero_point), f32(layer.w) - f32(layer.w_zero_point).reshape(-1, 1)
    rows = [np.cumsum(x[..., [row], :] * w, axis=-1)[..., -1] for row in range(x.shape[-2])]
    return f64(np.stack(rows, axis=-2))


@Step
def accumulator_width(sums: Array) -> Array:
    return sums


@accumulator_width.convention(
    "int32-accumulator-wraps", fault=True, advice="Keep the bias plus the largest sum of products below 2^31."
)
def _wraps(sums: Array) -> Array:
    """The sum is kept in 32 bits, and wraps around past 2^31."""
    return wrapped(f64(sums), 32)


@Step
def narrow_accumulator(sums: Array) -> Array:
    return sums


def in_accumulator(sums: Array, rules: Rules) -> Array:
    """Sums come as float32 only if they are far below the limit."""
    sums = rules[narrow_accumulator](sums)
    overflows = sums.dtype != np.float32 and max(sums.max(), -sums.min()) >= 2.0**31
    return rules[accumulator_width](sums) if overflows else sums
