"""The ways to compute each site in integers: the multiplier's width and rounding, and the rounding at each shift."""

import functools
from collections.abc import Callable, Sequence

from qconform.judge.inference.symbols import (
    Candidate,
    Family,
    a,
    acc,
    b,
    bias,
    dot,
    fbias,
    n,
    sa,
    sb,
    sw,
    sx,
    sy,
    x,
    za,
    zb,
    zx,
    zy,
)
from qconform.reference.numerics.expressions import ZERO, Expression, Part, call, named
from qconform.reference.numerics.integers import ROUNDINGS

#: Makes an integer and a shift of a ratio. The second argument is the largest of the ratios that share the shift.
Multiplier = Callable[[Expression, Expression], Expression]
#: Multiplies a value by a multiplier, up to the last rounding.
Product = Callable[[Expression, Expression], Expression]

_RULES = ("half_up", "floor", "half_away", "trunc", "half_even")
#: The usual widths come first, so that they are named where the evidence fits several.
_WIDTHS = list(dict.fromkeys([31, 15, 8, 16, 24, 11, 7, 32, 23, *range(30, 0, -1)]))
_ORIGINS = [(ZERO, zy), (zy, ZERO)]


def _own_shift(function: str, bits: int) -> Multiplier:
    return lambda ratio, largest: call(function, ratio, bits)


def _fixed_shift(rule: str, bits: int) -> Multiplier:
    return lambda ratio, largest: call(rule, ratio, bits)


def _shared_shift(rule: str, bits: int) -> Multiplier:
    return lambda ratio, largest: call(rule, ratio, call("shift", largest) + bits)


_MULTIPLIERS = [
    *(_own_shift(function, bits) for bits in _WIDTHS for function in ("mantissa", "cut_mantissa")),
    *(_fixed_shift(rule, bits) for bits in _WIDTHS if bits > 3 for rule in ("half_up", "floor")),
    lambda ratio, largest: ratio,
]
_SHARED = [_shared_shift(rule, bits) for bits in _WIDTHS if bits > 5 for rule in ("half_up", "floor")]


def _kept(rule: str, value: Expression, bits: Part) -> Expression:
    return call(rule, value) if bits == 0 else call(rule, value, bits)


def _high_half(rule: str, shift: str, lost: int) -> Product:
    return lambda value, m: call(rule, value * m, call(shift, m) - lost if lost else call(shift, m))


def _keeping(rule: str, bits: int) -> Product:
    return lambda value, m: _kept(rule, value * m, bits)


def _shifted_first(rule: str, bits: int) -> Product:
    return lambda value, m: call(rule, value, -call("right_shift", m) + (bits or ZERO)) * m


_PRODUCTS = [
    lambda value, m: value * m,
    *(_high_half(rule, *shift) for shift in (("right_shift", 0), ("shift", 0), ("shift", 1)) for rule in _RULES),
    *(_keeping(rule, bits) for bits in range(1, 17) for rule in _RULES),
    *(_shifted_first(rule, bits) for bits in range(9) for rule in _RULES[:3]),
]


def _precisions(numerator: Expression, denominator: Expression = sy) -> list[Expression]:
    """A ratio of scales, as it is worked out before it becomes a multiplier."""
    ratio = numerator / denominator
    return [ratio, call("float32", ratio), *[call("float32", numerator) / denominator] * bool(numerator.parts)]


#: Puts a site's parts together, given the way to multiply and the ratio that the multiplier stands for.
Layout = Callable[[Callable[[Expression], Expression], Expression], Expression]


def _one_multiplier(ratios: list[Expression], layouts: list[Layout]) -> Family:
    def build(
        product: Product, multiplier: Multiplier, ratio: Expression, layout: Layout, origin: tuple[Expression, ...]
    ) -> Candidate:
        m = named("m", multiplier(ratio, ratio))
        return Candidate(layout(lambda value: product(value, m), ratio) + origin[0], origin[1])

    return Family([_PRODUCTS, _MULTIPLIERS, ratios, layouts, _ORIGINS], build)


def _whole(value: Expression) -> Layout:
    return lambda times, ratio: times(value)


def _apart(value: Expression, offset: Expression) -> list[Layout]:
    """An offset that is scaled and rounded on its own."""

    def layout(rule: str, by_ratio: bool) -> Layout:
        return lambda times, ratio: call(rule, times(value)) + call(rule, offset * ratio if by_ratio else times(offset))

    def in_advance(rule: str) -> Layout:
        return lambda times, ratio: times(value) + call(rule, offset * ratio)

    return [*(layout(rule, by_ratio) for rule in _RULES for by_ratio in (False, True)), *map(in_advance, _RULES)]


def _overflowing(value: Expression) -> list[Layout]:
    return [_whole(call(overflow, value, 16)) for overflow in ("wrap", "saturate")]


def _two_multipliers(apart: Sequence[str]) -> Family:
    """`apart` has the rules by which each operand may be rounded to whole steps of the output, or none."""

    def build(
        product: Product,
        multiplier: Multiplier,
        apart: str,
        precision: int,
        origin: tuple[Expression, ...],
        stored: bool,
    ) -> Candidate:
        ra, rb = _precisions(sa)[precision], _precisions(sb)[precision]
        ma, mb = (named(name, multiplier(r, call("max", ra, rb))) for name, r in (("ma", ra), ("mb", rb)))
        parts = (product(a, ma), product(b, mb)) if stored else (product(a - za, ma), product(b - zb, mb))
        first, second = (call(apart, part) for part in parts) if apart else parts
        return Candidate(first + second - (za * ra + zb * rb if stored else ZERO) + origin[0], origin[1])

    products = [*_PRODUCTS[:96], lambda value, m: call("float32", value * m)]
    return Family([products, [*_MULTIPLIERS, *_SHARED], apart, (0, 1), _ORIGINS, (False, True)], build)


def _on_common_scale() -> Family:
    """Each operand is shifted left and brought to a common scale, and their sum to the output's."""

    def build(headroom: int, common: Expression, bits: int, inner: tuple[str, ...], outer: str) -> Candidate:
        def operand(steps: Expression, name: str, scale: Expression) -> Expression:
            m = named(name, call("mantissa", scale / common, bits))
            value = call(inner[0], steps * m, call("right_shift", m) + headroom) if len(inner) > 1 else steps * m
            return _kept(inner[-1], value, headroom)

        m = named("m", call("mantissa", common / sy, bits))
        steps = (operand(a - za, "ma", sa) + operand(b - zb, "mb", sb)) * m
        return Candidate(call(outer, steps, call("shift", m) + headroom) if outer else steps, zy)

    larger = call("max", sa, sb)
    inner = [("half_up", "half_away"), ("half_up", "half_up"), *((rule,) for rule in _RULES)]
    headrooms = list(dict.fromkeys([20, 15, 7, 8, *range(24)]))
    return Family([headrooms, [larger * 2, larger, sa, sb], _WIDTHS[:-5], inner, ("half_up", "", "floor")], build)


def _divided_first() -> Family:
    """The mean is taken on the input's grid, and then rescaled."""

    def build(rule: str, stored: bool, reciprocal: Multiplier | None, rescale: Callable[..., Expression]) -> Candidate:
        total = acc + zx * n if stored else acc
        mean = total * reciprocal(1 / n, 1 / n) if reciprocal else total / n
        return Candidate(rescale(_kept(rule, mean, 0) - (zx if stored else ZERO)), zy)

    m = named("m", call("mantissa", sx / sy, 31))
    rescalings = [
        lambda mean: mean * sx / sy,
        lambda mean: call("float32", mean * (sx / sy)),
        lambda mean: call("float32", mean * sx / sy),
        lambda mean: mean * m,
        lambda mean: _PRODUCTS[1](mean, m),
    ]
    rules = [*_RULES, "half_then_trunc", "half_to_zero"]
    return Family([rules, (False, True), [None, *_MULTIPLIERS[:-1]], rescalings], build)


def _with_float_bias() -> list[Layout]:
    def layout(rule: str, bits: int) -> Layout:
        return lambda times, ratio: times(dot) + _kept(rule, fbias / sy, bits)

    whole = [_whole(dot + call(rule, fbias / (sx * sw))) for rule in ("half_even", "half_away", "trunc")]
    return [*whole, lambda times, ratio: times(dot) + fbias / sy, *(layout(rule, 0) for rule in _RULES)]


@functools.cache
def in_integers(site: str) -> list[Family]:
    product, stored = (a - za) * (b - zb), acc + zx * n
    match site:
        case "layer":
            return [_one_multiplier(_precisions(sx * sw), [_whole(acc), *_apart(dot, bias)])]
        case "layer with a float bias":
            return [_one_multiplier(_precisions(sx * sw), _with_float_bias())]
        case "add":
            return [_two_multipliers([""]), _two_multipliers(list(ROUNDINGS)), _on_common_scale()]
        case "mul":
            return [_one_multiplier(_precisions(sa * sb), [_whole(product), *_overflowing(product)])]
        case "mean":
            layouts = [_whole(acc), *_apart(stored, -zx * n), *_overflowing(acc)]
            layouts.append(lambda times, ratio: times(stored) - zx * sx / sy)
            return [_one_multiplier(_precisions(sx, sy * n), layouts), _divided_first()]
        case "rescale":
            return [_one_multiplier(_precisions(sx), [_whole(x - zx), *_apart(x, -zx)])]
    return [Family([_PRODUCTS, _MULTIPLIERS[::-1], _ORIGINS], _by_fixed_reciprocal)]


def _by_fixed_reciprocal(product: Product, multiplier: Multiplier, origin: tuple[Expression, ...]) -> Candidate:
    return Candidate(product(x, named("m", multiplier(1 / sy, 1 / sy))) + origin[0], origin[1])
