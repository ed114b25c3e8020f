"""What holds for any quantizer that rounds each weight on its own, however it has chosen its scales."""

from dataclasses import dataclass

import numpy as np

from qconform.checkpoints.judging.quantizers import NOISE, ROUTES
from qconform.checkpoints.weights import Coded, Weights, any_in_cell, cells
from qconform.reference.blocks.blockwise.schemes import terms
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.rules import STANDARD
from qconform.reference.tensors.blockwise.elements import Integers
from qconform.reference.tensors.formats import REAL_FORMATS

#: The scale for storage, the quotient, and the sum with a zero point or an offset.
_HALF_ROUNDINGS = 3
#: No GGUF format that keeps the order gives more weights than these one scale.
_ORDERED_RUN = 32
_FITTED = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0")


@dataclass(frozen=True)
class NearestCodes:
    """Each code is the nearest to its weight on the file's own grid."""

    route: str
    #: The narrowest type that the quantizer may have computed in.
    arithmetic: str
    #: How much further than the nearest a code may be, in steps.
    leeway: float = 0.0
    #: In steps. With 8-bit codes, half precision would leave room enough for a calibration to pass.
    most_slack: float = 0.15

    def misses(self, x: Array, w: Coded) -> Array:
        blocking, element = w.blocking, w.blocking.format.element
        parts = blocking.split_parts(w.parts)
        codes, zero_point = f32(parts["codes"]), f32(parts.get("zero_point", 0))
        without_zero_point = {name: part for name, part in parts.items() if name != "zero_point"}
        scale, offset = terms(without_zero_point | {"codes": np.ones_like(codes)}, blocking, STANDARD)
        shift = zero_point if offset is None else -offset / scale
        steps = blocking.split(ROUTES[self.route](x)) / scale + shift
        if isinstance(element, Integers):  # some tools leave out the lowest signed code
            lowest, highest = element.limits
            best = np.clip(np.rint(steps), lowest + (lowest < 0 and not w.is_gguf), highest)
        else:
            best = element.nearest(np.nan_to_num(steps))
        if not (doubts := (best != codes) & (scale != 0)).any():
            return any_in_cell(blocking.join(doubts), w)
        steps, codes, best, shift, scale = (
            np.broadcast_to(a, doubts.shape)[doubts] for a in (steps, codes, best, shift, scale)
        )
        precision = REAL_FORMATS[self.arithmetic].precision
        share = NOISE + _HALF_ROUNDINGS * precision.unit_roundoff
        if w.float_dtype == "float16":  # a subnormal scale is rounded further
            share = share + 2.0**-25 / np.abs(scale)
        slack = share * (np.abs(steps - shift) + np.abs(shift) + np.abs(steps))
        slack = np.minimum(slack, self.most_slack * element.spacing(best))
        doubts[doubts] = ~(
            np.abs(steps - codes) - np.abs(steps - best) <= 2 * slack + self.leeway * element.spacing(best)
        )
        return any_in_cell(blocking.join(doubts), w)


def arithmetic(x: Array, w: Coded) -> str:
    """A K-quant's codes come from its stored scales, in float32. Other tools work in the type of weights or scales."""
    if w.is_gguf:
        return "float16" if w.label in _FITTED else "float32"
    types = () if w.blocking.format.has_fixed_size else (x.dtype.name, w.float_dtype)
    return next((name for name in ("bfloat16", "float16") if name in types), "float32")


@dataclass(frozen=True)
class KeptOrder:
    """Of two weights on one scale, the larger never gets the smaller value."""

    def misses(self, x: Array, w: Weights) -> Array:
        runs = x.reshape(-1, _ORDERED_RUN)
        order = runs.argsort(-1) + np.arange(0, runs.size, _ORDERED_RUN)[:, None]
        rising, values = x.take(order), w.values.take(order)
        falls = ((values[:, 1:] < values[:, :-1]) & (rising[:, 1:] > rising[:, :-1])).any(-1)
        return np.asarray(falls.reshape(len(x), -1, w.block_size // _ORDERED_RUN).any(-1))


@dataclass(frozen=True)
class FittedScales:
    """With an importance matrix, ggml rounds on one grid, and then fits the scale to the codes by least squares.

    So the codes keep the order of the weights, lie within a step of a line, and reach an end of their range. And
    whatever the importances are, some weights pull the scale up and some pull it down.
    """

    def misses(self, x: Array, w: Coded) -> Array:
        weights, values, codes = (cells(part, w) for part in (x, w.values, f32(w.parts["codes"])))
        element, peak = w.blocking.format.element, np.abs(weights).max(-1, keepdims=True)
        # The search for an offset can cut off any number of weights at the code 0.
        counts = codes != 0 if "offset" in w.parts else np.ones(codes.shape, bool)
        across, along = ((part - _mean(part, counts)) * counts for part in (weights, codes))
        slope = np.nan_to_num(_mean(across * along, counts) / _mean(along * along, counts))
        scale = np.maximum(peak * 2.0 ** (1 - element.bits), np.abs(slope))
        is_off_line = _mean(np.square(across - slope * along), counts) > np.square(scale)

        # A route through bfloat16, and the float16 of the scale and the offset, move each value so far.
        slack, pull = 2.0**-8 * peak + 2.0**-19, np.where(codes == 0, np.nan, (values - weights) * np.sign(codes))
        is_fitted = (
            (pull <= slack).any(-1) & (pull >= -slack).any(-1) & (np.abs(codes).max(-1) >= element.limits[1] - 2)
        )
        return np.asarray(KeptOrder().misses(x, w) | is_off_line[..., 0] | ~(is_fitted | (w.parts["scale"] == 0)))


def _mean(values: Array, counts: Array) -> Array:
    return f32((values * counts).sum(-1, keepdims=True) / f32(counts.sum(-1, keepdims=True)))


def has_fitted_scales(w: Weights) -> bool:
    return w.label in _FITTED


def rounds_one_by_one(w: Weights) -> bool:
    """Of the formats that the reference lacks. The other IQ types round several weights together."""
    return w.label in ("IQ4_NL", "IQ4_XS", "TQ1_0", "TQ2_0")
