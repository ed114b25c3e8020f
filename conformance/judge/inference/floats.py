"""The ways to compute each site in floating point: which scales are folded together, and where the offsets enter."""

import functools
import itertools
from collections.abc import Callable, Iterator

from qconform.judge.inference.symbols import (
    Candidate,
    a,
    acc,
    b,
    bias,
    dot,
    fbias,
    n,
    qmax,
    qmin,
    sa,
    sb,
    sw,
    sx,
    sy,
    w,
    wsum,
    x,
    za,
    zb,
    zx,
    zy,
)
from qconform.reference.numerics.expressions import SUMS, ZERO, Expression, call, named

Candidates = Iterator[Candidate]
HALVES = ("float16", "bfloat16")

_LEVELS = qmax - qmin
_LOW, _HIGH = named("low", (qmin - zy) * sy), named("high", (qmax - zy) * sy)
#: What a quantizer that is given a range multiplies by.
_GAIN = named("gain", _LEVELS / (_HIGH - _LOW))
#: What is added before the rounding and what after it. The last two compute on codes of the other signedness.
_ORIGINS = [(ZERO, zy), (zy, ZERO), (zy - qmin, qmin), (zy - (qmin + 128), qmin + 128)]
_RANGE_SHIFTS = [-_LOW * _GAIN, -_LOW * _LEVELS / (_HIGH - _LOW)]
#: Quantizers as a factor and an origin.
_AFFINE = [
    *((factor, *origin) for factor in (1 / sy, _GAIN) for origin in _ORIGINS[: 4 if factor is not _GAIN else 3]),
    *((_GAIN, shift, qmin) for shift in _RANGE_SHIFTS),
    *((_GAIN, shift + qmin, ZERO) for shift in _RANGE_SHIFTS),
]


def _double(value: Expression) -> Expression:
    return call("float64", value)


def _multiply_add(p: Expression, q: Expression, r: Expression) -> list[Expression]:
    return [p * q] if r is ZERO else [p * q + r, call("fma", p, q, r)]


def _ratios(p: Expression) -> list[Expression]:
    """p / sy."""
    return [p / sy, p * (1 / sy), 1 / (sy / p), (1 / sy) / (1 / p)]


def _product_ratios(p: Expression, q: Expression) -> list[Expression]:
    """p * q / sy."""
    inverse = (1 / p) * (1 / q)
    return [
        *_ratios(p * q)[:3],
        _double(p * q / sy),
        *(first * (second / sy) for first, second in ((p, q), (q, p))),
        *(first * (second * (1 / sy)) for first, second in ((p, q), (q, p))),
        (1 / sy) / inverse,
        (1 / inverse) * (1 / sy),
    ]


def _scaled(value: Expression, factor: Expression) -> Candidates:
    for before, after in _ORIGINS:
        yield from (Candidate(steps, after) for steps in _multiply_add(value, factor, before))


def _with_origin(steps: Expression) -> Candidates:
    return (Candidate(steps + before, after) for before, after in _ORIGINS[:3])


def _with_offset(value: Expression, factor: Expression, offset: Expression) -> Candidates:
    """value * factor + offset, with the zero point added last or folded into the offset."""
    for steps in _multiply_add(value, factor, offset):
        yield from (Candidate(steps, zy), Candidate(steps + zy, ZERO))
    yield from (Candidate(steps, ZERO) for steps in _multiply_add(value, factor, offset + zy))


def _folded(value: Expression, scale: Expression, offset: Expression) -> Candidates:
    """The quantizer's factor is multiplied into the scale and the offset of a real value."""
    for factor, before, after in _AFFINE:
        for shift in [before] if offset is ZERO else _multiply_add(offset, factor, before):
            yield from (Candidate(steps, after) for steps in _multiply_add(value, scale * factor, shift))
    for shift in _RANGE_SHIFTS if offset is not ZERO else ():
        for total in _multiply_add(offset, _GAIN, shift):
            yield from (Candidate(steps, ZERO) for steps in _multiply_add(value, scale * _GAIN, total + qmin))
    yield from _in_units(value, scale, ZERO if offset is ZERO else -offset / scale)


def _in_units(value: Expression, scale: Expression, zero: Expression = ZERO) -> Candidates:
    """The real value (value - zero) * scale is never formed: the quantizer's range is brought to the value's units."""
    for moved in dict.fromkeys([ZERO, zero]):
        low, high = named("low", _LOW.parts[0] / scale + moved), named("high", _HIGH.parts[0] / scale + moved)
        gain = named("gain", _LEVELS / (high - low))
        rest = ZERO if moved is zero else zero
        yield Candidate((value - zero) * gain, zy)
        for shift in (-low * gain, -low * _LEVELS / (high - low)):
            for operand, offset in dict.fromkeys(
                [(value - rest, shift), (value, shift if rest is ZERO else shift - rest * gain)]
            ):
                yield from (Candidate(steps, qmin) for steps in _multiply_add(operand, gain, offset))
                yield from (Candidate(steps, ZERO) for steps in _multiply_add(operand, gain, offset + qmin))


def _quantized(real: Expression) -> Candidates:
    yield from _with_origin(real / sy)
    for factor, before, after in _AFFINE:
        yield from (Candidate(steps, after) for steps in _multiply_add(real, factor, before))
    for steps in ((real - _LOW) * _GAIN, (real - _LOW) / (_HIGH - _LOW) * _LEVELS, (real - _LOW) / sy):
        yield Candidate(steps, qmin)


def _plainly_quantized(real: Expression) -> Candidates:
    yield from _with_origin(real / sy)
    yield from itertools.islice(_scaled(real, 1 / sy), 3)


def _dequantized(code: Expression, zero_point: Expression, scale: Expression) -> list[Expression]:
    return [
        (code - zero_point) * scale,
        code * scale - zero_point * scale,
        call("fma", code, scale, -zero_point * scale),
    ]


def _layer(whole: bool) -> Candidates:
    scale, ratios = sx * sw, _product_ratios(sx, sw)
    biases = [bias * scale, _double(bias * sx * sw)] if whole else [fbias]
    totals = [dot + offset / scale for offset in biases] + _multiply_add(biases[0], 1 / scale, dot)
    if whole:
        for ratio in ratios:
            yield from _scaled(acc, ratio)
        for real in (acc * scale, acc * sx * sw, acc * sw * sx, _double(acc * sx * sw), acc / ((1 / sx) * (1 / sw))):
            yield from _quantized(real)
        yield from _folded(acc, scale, ZERO)
        yield from _in_units(dot, scale, -bias)
        yield from _in_units(_double(acc + zx * wsum), scale, zx * wsum)
    for total, ratio in itertools.product([dot + bias] * whole + totals, ratios[:4]):
        yield from itertools.islice(_scaled(total, ratio), 3)
    for total in (totals[0], *totals[-2:]):
        yield from _in_units(total, scale)
    for ratio in ratios[:6]:
        offsets = [bias * ratio] * whole + [biases[0] / sy, biases[0] * (1 / sy)]
        for offset in offsets:
            yield from _with_offset(dot, ratio, offset)
        for offset in [(bias - zx * wsum) * ratio] if whole else [offsets[0] - zx * wsum * ratio]:
            yield from _with_offset(_double(dot + zx * wsum), ratio, offset)
    for offset in biases:
        yield from _folded(dot, scale, offset)
        for real in _multiply_add(dot, scale, offset):
            yield from _quantized(real)
        for first, second in ((dot * sx, sw), (dot * sw, sx), (dot, 1 / ((1 / sx) * (1 / sw)))):
            for real in _multiply_add(first, second, offset):
                yield from _plainly_quantized(real)


def _summed_in_floats(whole: bool) -> Candidates:
    """The scales are folded into the operands, so that the sum itself is of floats."""
    ratio, offset = sx * sw / sy, bias * (sx * sw) if whole else fbias

    def sums(p: Expression, q: Expression, start: Expression) -> Iterator[Expression]:
        yield _double(call("sum", call("float32", p), call("float32", q))) + start
        for name in SUMS:
            yield from (call(name, p, q) + start, call(name, p, q, start))

    for p, q in (((x - zx) * sx, w * sw), (x - zx, w * (sx * sw))):
        for real in sums(p, q, offset):
            yield from _plainly_quantized(real)
            if p is not x - zx:
                yield from (
                    Candidate(call("fma", real, factor, before), after) for factor, before, after in _AFFINE[-4:]
                )
    for steps in sums(x - zx, w * ratio, bias * ratio if whole else offset / sy):
        yield from _with_origin(steps)


def _add() -> Candidates:
    first, second = _dequantized(a, za, sa), _dequantized(b, zb, sb)
    fused = [call("fma", a - za, sa, second[0]), call("fma", b - zb, sb, first[0])]
    for real in (*(p + q for p, q in zip(first, second, strict=True)), *fused):
        yield from _quantized(real)
    for ma, mb in zip(_ratios(sa), _ratios(sb), strict=True):
        for steps in (*_multiply_add(a - za, ma, (b - zb) * mb), call("fma", b - zb, mb, (a - za) * ma)):
            yield from _with_origin(steps)
        yield from _chained(a - za, ma, b - zb, mb, zy, ZERO)
        exact = _double(zy - (za * sa + zb * sb) / sy)
        for offset in (zy - za * ma - zb * mb, zy - (za * ma + zb * mb), zy - (za * sa + zb * sb) / sy, exact):
            yield from _chained(a, ma, b, mb, offset, ZERO)
        yield from _chained(a, ma, b, mb, -(za * ma + zb * mb), zy)
    # One operand is brought to the scale of the other, which is left as it is.
    for (p, zp, sp), (q, zq, sq) in itertools.permutations(((a, za, sa), (b, zb, sb))):
        totals = _multiply_add(p - zp, sp / sq, q - zq) + _multiply_add(p - (zp + sq / sp * zq), sp / sq, q)
        for total in totals:
            yield from _quantized(total * sq)
            yield from _scaled(total, sq / sy)
            yield from _in_units(total, sq)


def _chained(
    p: Expression, mp: Expression, q: Expression, mq: Expression, offset: Expression, after: Expression
) -> Candidates:
    """p * mp + q * mq + offset, in each order."""
    yield Candidate(p * mp + q * mq + offset, after)
    for outer, inner in itertools.permutations(((p, mp), (q, mq))):
        yield Candidate(outer[0] * outer[1] + (inner[0] * inner[1] + offset), after)
        yield Candidate(call("fma", *outer, call("fma", *inner, offset)), after)
        yield Candidate(call("fma", *outer, inner[0] * inner[1]) + offset, after)


def _mul() -> Candidates:
    product = (a - za) * (b - zb)
    for ratio in _product_ratios(sa, sb):
        yield from _scaled(product, ratio)
        yield from itertools.islice(_scaled((a - za) * ratio, b - zb), 3)
        yield from itertools.islice(_scaled((b - zb) * ratio, a - za), 3)
    reals = [p * q for p, q in zip(_dequantized(a, za, sa), _dequantized(b, zb, sb), strict=True)]
    reals += [product * (sa * sb), product * sa * sb, (a - za) * (sa * sb) * (b - zb), (b - zb) * (sa * sb) * (a - za)]
    for real in reals:
        yield from _quantized(real)
    yield from _folded(product, sa * sb, ZERO)


def _rescaled(code: Expression) -> Candidates:
    for ratio in _ratios(sx):
        yield from _scaled(code - zx, ratio)
        yield from _with_offset(code, ratio, -zx * ratio)
        yield from (Candidate(steps, ZERO) for steps in _multiply_add(code, ratio, _double(zy - zx * sx / sy)))
    for real in (*_dequantized(code, zx, sx), (code - zx) / (1 / sx)):
        yield from _quantized(real)
    yield from _with_origin((code - zx) / (sy / sx))
    yield from _folded(code - zx, sx, ZERO)
    yield from _folded(code, sx, -zx * sx)
    yield from _in_units(code, sx, zx)


def _mean() -> Candidates:
    stored = _double(acc + zx * n)
    for ratio in (sx / sy / n, sx / (sy * n), sx / n / sy, sx / sy * (1 / n), _double(sx / sy / n), sx / n * (1 / sy)):
        yield from _scaled(acc, ratio)
        for offset in (-zx * n * ratio, -zx * (sx / sy)):
            yield from _with_offset(stored, ratio, offset)
    for mean in (acc / n, acc * (1 / n)):
        yield from _quantized(mean * sx)
        yield from _in_units(mean, sx)
        for ratio in _ratios(sx)[:2]:
            yield from _scaled(mean, ratio)
    for real in (acc * sx / n, acc * sx * (1 / n), acc * (sx / n)):
        yield from _quantized(real)
    yield from _with_origin(acc * (sx / sy) / n)
    yield from _rescaled(stored / n)
    yield from _rescaled(stored * (1 / n))


def _in_other_types(plain: list[Candidate]) -> Candidates:
    """The plainest forms in float64, and with a narrow type for all of the work or for its result."""
    yield from plain
    for half, (steps, after) in itertools.product(HALVES, plain):
        yield Candidate(call(half, steps), after)
        yield Candidate(call(half, call("float32", steps)), after)


def _narrow_parts(value: Expression, scale: Expression, offset: Expression = ZERO) -> Candidates:
    """Only the multiplier is narrow, or the real value is, or both factors are."""
    for half in HALVES:

        def held(part: Expression, half: str = half) -> Expression:
            return part if part is ZERO else call(half, call("float32", part))

        ratio, shift = held(scale / sy), ZERO if offset is ZERO else offset / sy
        for steps in (value * ratio + shift, held(held(value) * ratio + shift), held(value * scale + offset) / sy):
            yield from (Candidate(call("float32", steps + before), after) for before, after in _ORIGINS[:2])


#: By site: its forms in float32, the plainest of them, and the value, the scale and the offset of the very plainest.
_SITES: dict[str, tuple[Callable[[], Candidates], list[Expression], tuple[Expression, ...] | None]] = {
    "layer": (lambda: _layer(True), [acc * (sx * sw / sy), acc * (sx * sw) / sy, acc * sx * sw / sy], (acc, sx * sw)),
    "layer with a float bias": (
        lambda: _layer(False),
        [(dot * (sx * sw) + fbias) / sy, dot * (sx * sw / sy) + fbias / sy, (dot + fbias / (sx * sw)) * (sx * sw / sy)],
        (dot, sx * sw, fbias),
    ),
    "add": (
        _add,
        [((a - za) * sa + (b - zb) * sb) / sy, (a - za) * (sa / sy) + (b - zb) * (sb / sy)],
        (a - za, sa, (b - zb) * sb),
    ),
    "mul": (
        _mul,
        [(a - za) * (b - zb) * (sa * sb / sy), (a - za) * sa * ((b - zb) * sb) / sy],
        ((a - za) * (b - zb), sa * sb),
    ),
    "mean": (_mean, [acc * sx / (sy * n), acc / n * sx / sy, acc / n * (sx / sy), acc * (sx / sy / n)], (acc, sx / n)),
    "rescale": (lambda: _rescaled(x), [(x - zx) * (sx / sy), (x - zx) * sx / sy], (x - zx, sx)),
    "quantize": (lambda: _quantized(x), [x / sy, x * (1 / sy)], None),
}


@functools.cache
def in_floats(site: str) -> list[Candidate]:
    """The usual ones first."""
    single, plain, parts = _SITES[site]
    found = [Candidate(call("float32", steps), after) for steps, after in single()]
    found += _in_other_types([Candidate(steps + before, after) for steps in plain for before, after in _ORIGINS[:2]])
    return list(dict.fromkeys([*found, *(_narrow_parts(*parts) if parts else ())]))


@functools.cache
def with_float_sums(site: str) -> list[Candidate]:
    forms = _summed_in_floats(site == "layer") if site.startswith("layer") else ()
    return [Candidate(call("float32", steps), after) for steps, after in forms]


@functools.cache
def dequantizers() -> list[Expression]:
    low, high = named("low", (qmin - zx) * sx), named("high", (qmax - zx) * sx)
    scale = (high - low) / _LEVELS
    forms = [*_dequantized(x, zx, sx)[1:], (x - zx) / (1 / sx), *_multiply_add(x - qmin, scale, low)]
    forms += [(x - qmin) / _LEVELS * (high - low) + low, call("fma", -zx, sx, x * sx)]
    narrow = [form for half in HALVES for form in (call(half, (x - zx) * sx), (x - zx) * call(half, sx))]
    narrow += [call(half, call("float32", (x - zx) * sx)) for half in HALVES]
    return [call("float32", form) for form in (*forms, *narrow)]
