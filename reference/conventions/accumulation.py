"""Summing the products of a weighted kernel."""

from collections.abc import Iterator

import numpy as np

from qconform.reference.floats import Array, f64
from qconform.reference.layer import Layer
from qconform.reference.rules import Rules, Step

#: How many pairs of products are held at once.
_PAIRS_AT_ONCE = 1 << 20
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
def accumulation(layer: Layer) -> Array:
    return layer.sums


def _pairs(factors: Array, across_taps: bool) -> Iterator[Array]:
    """Lay the factors out in runs, within which neighbours are paired, and yield the firsts and the seconds."""
    down, across, channels = factors.shape[-3:]
    runs = factors.reshape(*factors.shape[:-3], *((1, -1) if across_taps else (down * across, channels)))
    whole = runs.shape[-1] // 2 * 2
    for start in (0, 1):
        yield runs[..., start:whole:2].astype(np.int32)


def saturated_pairs(layer: Layer, *, across_taps: bool, skips_padding: bool) -> Array:
    """The sums as x86's PMADDUBSW leaves them. It multiplies unsigned activations by signed weights, and adds each two
    neighbours into an int16. Zero points are corrected for afterwards, in 32 bits."""
    if layer.geometry is None and not across_taps:
        return layer.sums
    shift = 128 if layer.x.dtype.kind == "i" else 0
    x = (layer.x.astype(np.int16) + shift).astype(np.uint8)
    fill = 0 if skips_padding else layer.x_zero_point + shift
    w_shift = 128 if layer.w.dtype.kind == "u" else 0
    heaviest = max(int(layer.w.max()) - w_shift, w_shift - int(layer.w.min()))
    if 2 * max(int(x.max()), fill) * heaviest < 2**15:
        return layer.sums
    patches, filters = layer.terms(x, fill)
    first_w, second_w = _pairs(filters.astype(np.int16) - w_shift, across_taps)
    lost: Array = np.zeros(np.broadcast_shapes(patches.shape[:-3], filters.shape[:-3]))
    rows = max(1, _PAIRS_AT_ONCE * lost.shape[-2] // (lost.size * int(np.prod(filters.shape[-3:]))))
    for row in range(0, lost.shape[-2], rows):
        first_x, second_x = _pairs(patches[..., row : row + rows, :, :, :, :], across_taps)
        pairs = first_x * first_w + second_x * second_w
        lost[..., row : row + rows, :] = (pairs - np.clip(pairs, -(2**15), 2**15 - 1)).sum((-1, -2), dtype=np.int64)
    return f64(layer.sums - lost.reshape(layer.sums.shape))


@accumulation.convention("product-pairs-saturate", fault=True, advice=_ADVICE)
def _pairs_saturate(layer: Layer) -> Array:
    """Each two neighbouring products of an unsigned activation and a weight are added in 16 bits, and saturate."""
    return saturated_pairs(layer, across_taps=True, skips_padding=False)


@accumulation.convention("channel-pairs-saturate", fault=True, advice=_ADVICE)
def _channel_pairs_saturate(layer: Layer) -> Array:
    """At each tap of a filter, the products of two neighbouring channels are added in 16 bits, and saturate."""
    return saturated_pairs(layer, across_taps=False, skips_padding=False)


@accumulation.convention("unpadded-channel-pairs-saturate", fault=True, advice=_ADVICE)
def _unpadded_pairs_saturate(layer: Layer) -> Array:
    """At each tap of a filter that is not in the padding, the products of two neighbouring channels are added in 16
    bits, and saturate."""
    return saturated_pairs(layer, across_taps=False, skips_padding=True)


@Step
def accumulator_width(sums: Array) -> Array:
    return sums


@accumulator_width.convention(
    "int32-accumulator-wraps", fault=True, advice="Keep the bias plus the largest sum of products below 2^31."
)
def _wraps(sums: Array) -> Array:
    """The sum is kept in 32 bits, and wraps around past 2^31."""
    return f64((f64(sums) + 2.0**31) % 2.0**32 - 2.0**31)


def in_accumulator(sums: Array, rules: Rules) -> Array:
    return rules[accumulator_width](sums) if max(sums.max(), -sums.min()) >= 2.0**31 else sums
