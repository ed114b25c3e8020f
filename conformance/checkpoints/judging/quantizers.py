"""Quantizing the float weights again, in each known way, to find the one that gives the file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from qconform.checkpoints.weights import Coded, any_in_cell
from qconform.reference.blocks.blockwise.schemes import dequantized, quantized
from qconform.reference.conventions.blockwise.arithmetic import over
from qconform.reference.conventions.blockwise.scales import scale_of_peak
from qconform.reference.conventions.blockwise.two_levels import Levels, two_levels
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.rules import CONVENTIONS, RecordingRules, Rules
from qconform.reference.numerics.floats import gamma
from qconform.reference.tensors.blockwise.blocking import Blocking
from qconform.reference.tensors.blockwise.float_weights import FloatBlocks
from qconform.reference.tensors.blockwise.formats import Parts
from qconform.reference.tensors.formats import REAL_FORMATS

#: What float32 can do to a weight on its way to a code, as a share of the peak of its block.
NOISE = gamma(8)
_INVERTED = "tensor-scale-inverted"
_IN_OWN_TYPE = ("blocks-in-half-precision", "block-width-in-weights-type")
_OF_GGUF = {
    "ggml": ("first-nearest-element", "log2-rounded-to-float32", "e4m3-scale-ties-away", "e4m3-scale-stays-subnormal")
}
_OF_SAFETENSORS = {
    "the format's definition": (),
    "compressed-tensors": (
        *_IN_OWN_TYPE,
        "block-peak-at-half-range",
        "block-zero-point-among-signed-codes",
        "signed-zero-point-before-rounding",
        "zero-block-scale-is-epsilon",
        "shared-exponent-of-peak-rounded-as-fp4",
        _INVERTED,
    ),
    "MLX": (
        "offset-at-peak-with-exact-zero",
        "codes-from-unrounded-scale",
        "block-scale-at-least-1e-7",
        "block-width-in-float32",
        "shared-exponent-holds-peak",
    ),
    "plain rounding in float32": ("codes-from-unrounded-scale",),
    "plain rounding in the weights' type": _IN_OWN_TYPE,
    "plain rounding on half the range": ("block-peak-at-half-range", "shared-exponent-of-rounded-peak"),
    "GPTQ's grid, without calibration": ("block-peak-at-half-range", "codes-from-unrounded-scale"),
    "plain rounding with a signed peak": ("block-peak-at-lowest-code", "shared-exponent-rounded-up"),
}


def _through_q8_0(x: Array) -> Array:
    blocking = Blocking.of("q8_0", x.shape)
    return dequantized(quantized(x, blocking), blocking)


#: What weights go through before they are quantized, as when a GGUF file in F16 is made first.
ROUTES: dict[str, Callable[[Array], Array]] = {
    "": f32,
    **{name: REAL_FORMATS[name].nearest for name in ("float16", "bfloat16")},
    "Q8_0": _through_q8_0,
    "float16 and Q8_0": lambda x: _through_q8_0(REAL_FORMATS["float16"].nearest(x)),
}


def routes(x: Array, w: Coded) -> list[str]:
    """Half-precision scales tell the type of the weights, though a tool may have computed them in another."""
    others = [name for name in ROUTES if name != x.dtype.name and (w.is_gguf or "Q8_0" not in name)]
    return sorted(others, key=lambda name: name != w.float_dtype)


@dataclass(frozen=True)
class Quantizer:
    name: str
    conventions: tuple[str, ...]
    route: str
    #: The type of the weights that it was given.
    float_dtype: str

    def misses(self, x: Array, w: Coded) -> Array:
        """The cells in which the file has other numbers."""
        return _differing(self._parts(x, w), w)

    def is_noise(self, x: Array, w: Coded) -> Array:
        """The cells that it gives too, if the weights are moved as far as float32 arithmetic can move them."""
        x, blocking = ROUTES[self.route](x), w.blocking
        blocks = blocking.split(x)
        low, high = blocks.min(-1, keepdims=True), blocks.max(-1, keepdims=True)
        reach = f32(NOISE) * np.maximum(high, -low) * ((blocks > low) & (blocks < high))
        moved = [blocking.join(np.clip(blocks + side * reach, low, high)) for side in (-1, 1)]
        tries = [self._run(near, w) for near in (*moved, *(x * f32(1 + side * NOISE) for side in (-1, 0, 1)))]
        nearest = {
            name: np.clip(part, *(end([parts[name] for parts in tries], 0) for end in (np.min, np.max)))
            for name, part in w.parts.items()
        }
        return np.asarray(~_differing(nearest, w))

    def used(self, x: Array, w: Coded) -> list[str]:
        """Those of its conventions that have a say in this format."""
        rules, is_half = RecordingRules(map(CONVENTIONS.__getitem__, self.conventions)), self.float_dtype != "float32"
        quantized(x, self._blocking(w), rules)
        named = (name for name in self.conventions if is_half or name not in _IN_OWN_TYPE)
        return sorted(name for name in named if CONVENTIONS[name].step in rules.consulted)

    def _blocking(self, w: Coded) -> Blocking:
        return replace(w.blocking, real=REAL_FORMATS[self.float_dtype])

    def _parts(self, x: Array, w: Coded) -> Parts:
        return self._run(ROUTES[self.route](x), w)

    def _run(self, x: Array, w: Coded) -> Parts:
        """Layers that run as one share the scale of the whole tensor, so that is taken from the file."""
        rules, whole = Rules.named(*self.conventions), w.parts.get("tensor_scale")
        if whole is None:
            return quantized(x, self._blocking(w), rules)
        if _INVERTED in self.conventions:
            rules = rules.but(two_levels, lambda blocks, rules: _with_inverse(f32(1 / whole), blocks, rules))
        return quantized(x, self._blocking(w), rules, {"tensor_scale": f32(whole)})


def _with_inverse(inverse: Array, blocks: FloatBlocks, rules: Rules) -> Levels:
    return Levels(
        f32(1 / inverse),
        lambda whole: f32(scale_of_peak(blocks, rules) * inverse),
        lambda whole, scale: over(blocks.x, f32(scale / inverse), rules),
    )


def _differing(parts: Parts, w: Coded) -> Array:
    marks = any_in_cell(parts["codes"] != w.parts["codes"], w)
    blocks = np.any([parts[name] != w.parts[name] for name in w.parts.keys() - {"codes", "tensor_scale"}], 0)
    return np.asarray(
        marks | (blocks if blocks.shape == marks.shape else any_in_cell(w.blocking.join(blocks[..., None]), w))
    )


def quantizers(x: Array, w: Coded) -> Iterator[Quantizer]:
    """None for a format whose quantizer searches."""
    if w.blocking.format.scheme != "super_block":
        for route in routes(x, w):
            given = route or x.dtype.name
            is_open = w.blocking.format.has_fixed_size and not w.is_gguf and given in REAL_FORMATS
            for name, conventions in (_OF_GGUF if w.is_gguf else _OF_SAFETENSORS).items():
                yield Quantizer(name, conventions, route, given if is_open else w.float_dtype)
