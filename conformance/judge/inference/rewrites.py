"""The neighbours of a formula: the same value in exact arithmetic, with one thing done in another order or type."""

from collections.abc import Iterator

from qconform.judge.inference.floats import HALVES
from qconform.judge.inference.symbols import Candidate, acc, bias, dot, qmax, qmin, sa, sb, sw, sx, sy, za, zb, zx, zy
from qconform.reference.numerics.expressions import FUNCTIONS, PRECISIONS, SUMS, Expression, call, words

_SCALES = {"sx", "sw", "sa", "sb", "sy"}
_ZERO_POINTS = {sx: zx, sa: za, sb: zb, sy: zy}


def neighbours(candidate: Candidate) -> Iterator[Candidate]:
    """A formula in integers has none: its family has all that a kernel would do to it."""
    steps = candidate.steps
    if not words(steps).isdisjoint(FUNCTIONS):
        return
    for other in (*_rewritten(steps, "float64"), *_with_other_scales(steps)):
        yield Candidate(other, candidate.after)


def _rewritten(node: Expression, precision: str) -> Iterator[Expression]:
    if not isinstance(node.head, str) or node.head in SUMS or node.head.endswith("="):
        return
    if node.head in "+-*/" or node.head == "fma":
        yield from _reordered(node, precision)
        yield call("float32" if precision == "float64" else "float64", node)
    if node.head in "*/" or node.head == "fma" or node.head in _SCALES:
        yield from (call(half, call(precision, node) if node.parts else node) for half in HALVES if half != precision)
    inside = node.head if node.head in PRECISIONS else precision
    for place, part in enumerate(node.parts):
        for other in _rewritten(part, inside):
            yield call(node.head, *node.parts[:place], other, *node.parts[place + 1 :])


def _reordered(node: Expression, precision: str) -> Iterator[Expression]:
    if node.head == "fma":
        p, q, r = node.parts
        yield p * q + r
    elif node.head == "*":
        yield from (*_times(*node.parts), *_times(*node.parts[::-1]))
    elif node.head == "/":
        yield from _over(*node.parts)
    elif len(node.parts) == 2:
        first, second = node.parts
        second = second if node.head == "+" else -second
        yield from (*_plus(first, second, precision), *_plus(second, first, precision))


def _times(left: Expression, factor: Expression) -> Iterator[Expression]:
    if factor.head == "gain =":
        yield left / (1 / factor)
    match left.head, left.parts:
        case "*", (p, q):
            yield from (p * (q * factor), p * factor * q)
        case "/", (p, q):
            yield from [factor / q] if p.head == 1 else (p * factor / q, p * (factor / q))
        case "+" | "-" as sign, (p, q):
            yield call(sign, p * factor, q * factor)
        case "fma", (p, q, r):
            yield call("fma", p, q * factor, r * factor)


def _over(top: Expression, bottom: Expression) -> Iterator[Expression]:
    if top.head != 1:
        yield from (top * (1 / bottom), *[1 / (bottom / top)] * (words(top) <= _SCALES))
    match top.head, top.parts:
        case "*", (p, q):
            yield from (p * (q / bottom), p / bottom * q)
        case "/", (p, q):
            yield from (p / (q * bottom), p / bottom / q)
        case "+" | "-" as sign, (p, q):
            yield call(sign, p / bottom, q / bottom)
    if bottom.head == "*":
        yield top / bottom.parts[0] / bottom.parts[1]


def _plus(left: Expression, term: Expression, precision: str) -> Iterator[Expression]:
    match left.head, left.parts:
        case "*", (p, q) if precision != "float64":
            yield call("fma", p, q, term)
        case "-", (product,) if product.head == "*" and precision != "float64":
            yield call("fma", -product.parts[0], product.parts[1], term)
        case "+", (p, q):
            yield from (p + (q + term), p + term + q)
        case "-", (p, q):
            yield from (p + (term - q), p + term - q)
        case "fma", (p, q, r):
            yield call("fma", p, q, r + term)


def _with_other_scales(steps: Expression) -> Iterator[Expression]:
    """The scales reach the kernel as reciprocals, as ranges or in a narrow type: each alone, and all."""
    used = [scale for scale in (sx, sw, sa, sb, sy) if scale.head in words(steps)]
    inverted = {scale: call("float32", 1 / (1 / scale)) for scale in used}
    from_range = {
        scale: call("float32", ((qmax - zero_point) * scale - (qmin - zero_point) * scale) / (qmax - qmin))
        for scale, zero_point in _ZERO_POINTS.items()
        if scale in used
    }
    for changes in (inverted, from_range):
        yield from (_replaced(steps, {scale: other}) for scale, other in changes.items())
        yield _replaced(steps, changes)
    yield from (_replaced(steps, {scale: call(half, scale) for scale in used}) for half in HALVES)
    if "bias" in words(steps) or "sw" in words(steps):
        yield _replaced(steps, {acc: dot + bias})


def _replaced(node: Expression, changes: dict[Expression, Expression]) -> Expression:
    if node in changes or not node.parts:
        return changes.get(node, node)
    return call(str(node.head), *(_replaced(part, changes) for part in node.parts))
