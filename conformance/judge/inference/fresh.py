"""Fresh inputs in the image of a case. They keep its types and attributes, so a target that took it takes them."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from qconform.judge.inference.samples import visits
from qconform.judge.search import NONE
from qconform.reference.core.arguments import InvalidArgument
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.core.registry import Arguments
from qconform.spec.case import Prepared
from qconform.spec.generators import Source

_DATA = ("x", "a", "b", "c", "d")
#: A length that leaves a different tail to each width of vector.
_RAGGED = 127
_OUTPUTS, _MOST_OUTPUTS = 1151, 1 << 16
#: Of so many times the elements, those nearest to a tie are kept.
_DRAWS = 16
#: How far beyond the case's own codes the new ones lie, and how far from zero those that are to land on ties.
_MARGIN, _REACH = 8, 3
_SPREAD = 100


@dataclass(frozen=True)
class Recipe:
    name: str
    #: The output steps of one unit of the op's integer result. None keeps the scales, and 0 draws a ratio.
    ratio: float | None = None
    #: A layer or a pool gets enough channels to show where its vector loop ends.
    wide: bool = False
    #: A layer's sums take many values, so that they show where between two codes its rounding turns.
    spread: bool = False


def variants(template: Prepared, recipe: Recipe) -> Iterator[Prepared]:
    """The case with other inputs: first in a size that gives enough evidence, and then in its own."""
    seen = []
    for shapes in _shapes(template):
        if shapes not in seen:
            seen.append(shapes)
            made = None
            with contextlib.suppress(InvalidArgument), np.errstate(all="ignore"):
                made = _Maker(template, recipe).made(shapes)
            if made and made.fingerprint != template.fingerprint:
                yield made


def _shapes(template: Prepared) -> Iterator[dict[str, tuple[int, ...]]]:
    inputs, outputs = template.inputs, max(output.value.size for output in template.truth.values())
    own = {name: values.shape for name, values in inputs.items() if name in _DATA}
    if not own or not outputs:
        return
    rank = max(map(len, own.values()))
    if rank <= 1 and template.case.op.elementwise:
        yield {name: (_OUTPUTS,) if math.prod(shape) == outputs else shape for name, shape in own.items()}
    elif outputs > _MOST_OUTPUTS:
        yield {name: _shrunk(shape) for name, shape in own.items()}
    for axis in (0, rank - 1) if 2 * outputs < _OUTPUTS and rank else ():
        longest = max(shape[axis] for shape in own.values() if len(shape) == rank)
        times = min(_OUTPUTS // outputs, _MOST_OUTPUTS * 16 // max(map(math.prod, own.values())) or 1)
        yield {
            name: (*shape[:axis], longest * times, *shape[axis + 1 :])
            if len(shape) == rank and shape[axis] == longest and (name == "a" or not _is_product(template.arguments))
            else shape
            for name, shape in own.items()
        }
    yield own


def _shrunk(shape: tuple[int, ...]) -> tuple[int, ...]:
    limits = (1, shape[1], 19, 19) if len(shape) == 4 else (*[19] * (len(shape) - 1), *shape[-1:])
    return tuple(map(min, shape, limits))


def _is_product(arguments: Arguments) -> bool:
    """Whether it is a product of two matrices of codes, `a` and `b`."""
    return "b_dtype" in arguments


class _Maker:
    def __init__(self, template: Prepared, recipe: Recipe) -> None:
        self._template, self._recipe, self._given = template, recipe, dict(template.arguments)
        self._source = Source(f"{template.fingerprint}/{recipe.name}", {})
        self._weights = "w" if "w" in self._given else "b" if _is_product(self._given) else ""

    def made(self, shapes: dict[str, tuple[int, ...]]) -> Prepared | None:
        given, op = self._given, self._template.case.op
        if self._recipe.wide and "kernel" in given:
            shapes = {"x": (1, _RAGGED, *shapes["x"][2:])}
        for name, values in self._template.inputs.items():
            if name in shapes:
                given[name] = self._alike(values, shapes[name])
            elif op.elementwise and "x" in shapes and values.shape == self._template.inputs["x"].shape:
                given[name] = np.resize(values, shapes["x"])
        if self._recipe.ratio is not None and not self._rescale(self._recipe.ratio):
            return None
        if op.elementwise and (found := visits(self._prepared(), NONE)[0]):
            if found[0].kind == "quantize":
                self._move_onto_ties(found[0].problem.values)
            elif len(set(shapes.values())) == 1:
                self._choose_near_ties(shapes)
        return self._prepared()

    def _prepared(self, **changes: Any) -> Prepared:
        return self._template.case.given(self._given | changes)

    def _alike(self, values: Array, shape: tuple[int, ...]) -> Array:
        """Like the case's own values, so that what those reach, such as an overflow, is reached again."""
        own, size = np.resize(values, shape), list(shape)
        if values.dtype.kind == "f":
            is_code = self._template.case.op.name == "dequantize"
            shuffled = values.flat[self._source.integers(size, 0, values.size - 1)]
            return np.asarray(shuffled if is_code else f32(own * (0.75 + self._source.unit(size) / 2)))
        low, high = self._limits(values)
        if self._template.case.op.elementwise:
            nudged = np.clip(own + self._source.integers(size, -2, 2), low, high)
            return np.where(self._source.unit(size) < 0.25, nudged, self._source.integers(size, low, high))
        replaced = self._source.unit([*size[:1], *[1] * (len(size) - 1)]) ** 2
        return np.where(self._source.unit(size) < replaced, self._source.integers(size, low, high), own)

    def _limits(self, values: Array) -> tuple[int, int]:
        given, limits = self._given, np.iinfo(values.dtype)
        if self._template.case.op.name == "dequantize":
            return given["qmin"], given["qmax"]
        if self._template.case.op.elementwise and self._recipe.ratio is not None:
            return limits.min, limits.max
        margin = _MARGIN * ("4" not in given.get("b_dtype", ""))
        return max(int(values.min()) - margin, limits.min), min(int(values.max()) + margin, limits.max)

    def _draw(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self._source.unit([]))

    def _rescale(self, ratio: float) -> bool:
        """Give it scales with this ratio. They are powers of two if the ratio is one."""
        given, binary = self._given, ratio > 0 and math.log2(ratio).is_integer()

        def redraw(name: str) -> float:
            scale = 2.0 ** round(math.log2(self._draw(0.01, 0.3))) if binary else float(f32(self._draw(0.01, 0.3)))
            count = np.size(given[name])
            drawn = f32(scale * 2 ** (np.arange(count) % 2)).reshape(np.shape(given[name]))
            given[name] = drawn if isinstance(given[name], np.ndarray) else drawn.tolist()
            return scale

        found, params = visits(self._template, NONE)[0], self._template.params
        if not found:
            return False
        if found[0].kind == "quantize":
            return "scale" in params and bool(redraw("scale"))
        scales = [redraw(name) for name in ("x_scale", "a_scale", "w_scale", "b_scale") if name in params]
        if not scales or "y_scale" not in given:
            return False
        if found[0].kind == "add" and ratio:
            given["b_scale"] = float(f32(scales[0] * (2 if binary else 3)))
        if self._weights:
            ratio = ratio or self._draw(*(2e-6, 2e-3) if given.get("bias") is not None else (2e-3, 0.1))
            self._aim_at_ties(ratio, math.prod(scales))
        elif not ratio:
            ratio = self._draw(0.005, 0.05) if found[0].kind == "mul" else self._draw(0.2, 0.9)
        elif found[0].kind == "mean":
            ratio *= 4
        given["y_scale"] = float(
            f32((math.prod(scales) if self._weights or found[0].kind == "mul" else scales[0]) / ratio)
        )
        if found[0].kind == "add" and not self._recipe.ratio:
            given["y_scale"] = float(f32(max(scales) / ratio))
        return True

    def _aim_at_ties(self, ratio: float, scale: float) -> None:
        """Keep a layer's sums small, and let its bias take them to ties."""
        given, weights = self._given, self._weights
        shape = list(given[weights].shape)
        if self._recipe.wide and weights == "w" and given.get("groups", 1) == 1 and "output_padding" not in given:
            shape[0] = _RAGGED
            for name in ("w_scale", "w_zero_point", "bias", "float_bias"):
                if np.ndim(given[name]):
                    given[name] = np.resize(given[name], _RAGGED).tolist()
        inputs = "x" if "x" in given else "a"
        for name, size in ((inputs, list(given[inputs].shape)), (weights, shape)):
            limits, middle = np.iinfo(self._template.inputs[name].dtype), int(np.mean(given[f"{name}_zero_point"]))
            reach = _REACH if name == weights or ratio > 0.1 or given.get("bias") is not None else 10 * _REACH
            reach = _SPREAD if self._recipe.spread and name == inputs else reach
            given[name] = self._source.integers(size, max(middle - reach, limits.min), min(middle + reach, limits.max))
        for name in ("bias", "float_bias"):
            if given.get(name) is not None:
                count = [len(given[name])]
                span = min(given["qmax"] - given["qmin"], 255)
                ties = (
                    self._source.integers(count, 8, span - 8) + max(given["qmin"], -128) - given["y_zero_point"] + 0.5
                )
                finer = np.ravel(given[f"{weights}_scale"])[0] / f64(given[f"{weights}_scale"])
                loose = self._source.unit(count) * self._source.integers(count, 0, 1)
                given[name] = np.rint(ties / ratio * finer) if name == "bias" else f32((ties / ratio + loose) * scale)

    def _move_onto_ties(self, values: dict[str, Array]) -> None:
        """Move most real inputs to within two ulps of a tie or of a code, and some to anywhere in the range."""
        size, source = list(self._given["x"].shape), self._source
        steps = source.integers(size, values["qmin"], values["qmax"]) - values["zy"]
        steps = np.where(source.unit(size) < 0.25, source.integers(size, -3, 2), steps)
        fraction = np.choose(source.integers(size, 0, 4), [0.5, 0.5, 0.5, 0, source.unit(size)])
        ties = f32((steps + fraction) * values["sy"])
        nudged = f32(ties + np.spacing(ties) * source.integers(size, -2, 2) * source.integers(size, 0, 1))
        kept = (source.unit(size) < 0.25) & (self._recipe.ratio is None)
        self._given["x"] = np.where(kept, self._given["x"], nudged)

    def _choose_near_ties(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """Replace most elements by those of many more that come nearest to a tie."""
        count = math.prod(next(iter(shapes.values())))
        many = {name: self._alike(self._template.inputs[name], (min(count, _OUTPUTS) * _DRAWS,)) for name in shapes}
        visit = visits(self._prepared(**many, **{"layout": "contiguous"} if "layout" in self._given else {}), NONE)[0][
            0
        ]
        nearest = np.argsort(np.abs(visit.steps % 1 - 0.5) + ~visit.unclamped, kind="stable")
        chosen = nearest[self._source.integers([count], 0, min(count, _OUTPUTS) - 1)]
        replaced = self._source.unit([count]) < 0.7
        for name, shape in shapes.items():
            self._given[name] = np.where(replaced, many[name][chosen], self._given[name].ravel()).reshape(shape)
