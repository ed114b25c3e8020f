"""Arithmetic as data: expressions that can be built, printed, read back and evaluated.

An expression is computed in float64. Inside `float32(...)`, and its like for other types, every operation rounds to
that type.

>>> x, s = variables("x s")
>>> expression = call("float32", x * named("m", 1 / s))
>>> text(expression)
'm = 1 / s; y = float32(x * m)'
>>> parsed(text(expression)) is expression
True
>>> float(Evaluator({"x": f64(3), "s": f64(4)})(expression))
0.75
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.numerics.integers import ROUNDINGS, half_up, saturated, wrapped

PRECISIONS = ("float64", "float32", "float16", "bfloat16")
_OPERATORS = {
    "+": (ast.Add, np.add),
    "-": (ast.Sub, np.subtract),
    "*": (ast.Mult, np.multiply),
    "/": (ast.Div, np.divide),
}
_LONGEST_TEXT = 1000
_REMEMBERED = 1500
#: For so few values, the terms of a sum are remembered too.
_FEW_VALUES = 4000

#: The values of the variables that change from term to term of a sum, with its channels innermost or outermost.
Terms = Callable[[bool], Iterable[Mapping[str, Array]]]


class Expression:
    """Equal expressions are one object. `head` is an operator, a function, a variable, a number or `name =`."""

    __slots__ = ("head", "parts")

    def __init__(self, head: str | float, parts: tuple[Expression, ...]) -> None:
        self.head, self.parts = head, parts

    def __add__(self, other: Part) -> Expression:
        return self if other is ZERO else call("+", self, other)

    def __sub__(self, other: Part) -> Expression:
        return self if other is ZERO else call("-", self, other)

    def __mul__(self, other: Part) -> Expression:
        return call("*", self, other)

    def __truediv__(self, other: Part) -> Expression:
        return call("/", self, other)

    def __rtruediv__(self, other: float) -> Expression:
        return call("/", other, self)

    def __neg__(self) -> Expression:
        return call("-", self)


Part = Expression | float
_interned = functools.cache(Expression)
ZERO = _interned(0, ())


def call(head: str, *parts: Part) -> Expression:
    return _interned(head, tuple([part if isinstance(part, Expression) else _interned(part, ()) for part in parts]))


def variables(names: str) -> list[Expression]:
    return [call(name) for name in names.split()]


def named(name: str, value: Expression) -> Expression:
    """The same value, which is printed once, ahead of its uses."""
    return call(f"{name} =", value)


@functools.cache
def words(expression: Expression) -> frozenset[str]:
    """The variables and functions in it."""
    own = [expression.head] if isinstance(expression.head, str) and expression.head.isidentifier() else []
    return frozenset(own).union(*map(words, expression.parts))


def text(expression: Expression) -> str:
    lines: list[str] = []
    names: dict[Expression, str] = {}

    def tree(node: Expression) -> ast.expr:
        if not isinstance(node.head, str):
            return ast.Constant(node.head)
        if node.head.endswith("="):
            if node not in names:
                value, name = ast.unparse(tree(node.parts[0])), node.head.split()[0]
                names[node] = name + "_" * sum(other.rstrip("_") == name for other in names.values())
                lines.append(f"{names[node]} = {value}")
            return ast.Name(names[node])
        parts = [tree(part) for part in node.parts]
        if node.head not in _OPERATORS:
            return ast.Call(ast.Name(node.head), parts, []) if parts else ast.Name(node.head)
        if len(parts) == 1:
            return ast.UnaryOp(ast.USub(), parts[0])
        return ast.BinOp(parts[0], _OPERATORS[node.head][0](), parts[1])

    last = ast.unparse(tree(expression))
    return "; ".join([*lines, f"y = {last}"])


def parsed(source: str) -> Expression | None:
    """The expression that `text` prints so, if there is one. Nothing in the source is ever run."""
    known: dict[str, Expression] = {}
    signs = {kind: sign for sign, (kind, _) in _OPERATORS.items()}

    def read(node: ast.AST) -> Expression:
        match node:
            case ast.Constant(int() | float() as number):
                return _interned(number, ())
            case ast.Name(name):
                return known.get(name) or call(name)
            case ast.UnaryOp(ast.USub(), operand):
                return -read(operand)
            case ast.BinOp(left, operator, right) if type(operator) in signs:
                return call(signs[type(operator)], read(left), read(right))
            case ast.Call(ast.Name(name), parts, []) if parts:
                return call(name, *map(read, parts))
            case ast.Assign([ast.Name(name)], value):
                known[name] = read(value) if name == "y" else named(name.rstrip("_"), read(value))
                return known[name]
        raise SyntaxError(source)

    try:
        lines = [read(line) for line in ast.parse(source[:_LONGEST_TEXT]).body]
    except (SyntaxError, ValueError, RecursionError):
        return None
    return lines[-1] if lines and text(lines[-1]) == source else None


def _to_fraction(rounding: Callable[[Array], Array]) -> Callable[..., Array]:
    def rounded(values: Array, bits: Array | None = None) -> Array:
        if bits is None:
            return rounding(values)
        unit = np.exp2(f64(bits))
        return f64(rounding(f64(values) * unit) / unit)

    return rounded


def _shift(values: Array) -> Array:
    return f64(-np.frexp(values)[1])


#: The functions that are exact in any precision, with what each does in words.
FUNCTIONS: dict[str, tuple[Callable[..., Array], str]] = {
    **{
        name: (_to_fraction(rounding), f"{name}(v, n) rounds {how}, keeping n bits after the point, or none")
        for name, (rounding, how) in ROUNDINGS.items()
    },
    "mantissa": (
        lambda values, bits: _to_fraction(half_up)(values, _shift(values) + bits),
        "mantissa(m, n) is m rounded to an integer of n bits and a shift",
    ),
    "cut_mantissa": (
        lambda values, bits: _to_fraction(np.floor)(values, _shift(values) + bits),
        "cut_mantissa(m, n) is m cut off to an integer of n bits and a shift",
    ),
    "shift": (_shift, "shift(m) is the right shift that goes with a mantissa of m between 0.5 and 1"),
    "right_shift": (
        lambda values: np.maximum(_shift(values), 0),
        "right_shift(m) is the right shift that follows the high half of a product with m's mantissa",
    ),
    "max": (np.maximum, ""),
    "wrap": (wrapped, "wrap(v, n) wraps around in n bits"),
    "saturate": (saturated, "saturate(v, n) saturates in n bits"),
    "tail": (
        lambda place, length, width: place >= length - length % width,
        "tail(i, n, w) holds after the last whole block of w in a loop over n",
    ),
    "where": (np.where, "where(c, p, q) is p where c holds, and q elsewhere"),
}
#: The sums of products over the terms of a layer: whether each is fused, and whether the channels are innermost.
SUMS = {
    "sum": (False, True),
    "fused_sum": (True, True),
    "sum_by_planes": (False, False),
    "fused_sum_by_planes": (True, False),
}


def _held(values: Array, precision: str) -> Array:
    """Round to a float type. The narrow ones travel as float32."""
    if precision == "float64":
        return f64(values)
    if precision == "float32":
        return f32(values)
    if precision == "float16":
        return f32(np.asarray(values, np.float16))
    import ml_dtypes

    return f32(f32(values).astype(ml_dtypes.bfloat16))


class Evaluator:
    """Computes expressions on given values, and remembers the parts that they share."""

    def __init__(
        self, values: Mapping[str, Array], terms: Terms | None = None, rounding: Callable[[Array], Array] = np.rint
    ) -> None:
        """`rounding` is what the function `round` does."""
        self._values, self._terms, self._rounding = values, terms, rounding
        self._known: dict[tuple[Expression, str], Array] = {}
        self._of_terms: dict[bool, list[Evaluator]] = {}
        self._sums: dict[tuple[Expression, str], Array] = {}

    def __call__(self, node: Expression, precision: str = "float64") -> Array:
        result = self._known.get((node, precision))
        if result is None:
            if len(self._known) > _REMEMBERED:
                self._known.clear()
            result = self._known[node, precision] = self._compute(node, precision)
        return result

    def _compute(self, node: Expression, precision: str) -> Array:
        head, parts = node.head, node.parts
        if not isinstance(head, str):
            return _held(f64(head), precision)
        if not parts:
            return _held(self._values[head], precision)
        if head in PRECISIONS:
            inner = self(parts[0], head)
            return inner if precision == "float64" else _held(inner, precision)
        if head in SUMS:
            if (node, precision) not in self._sums:
                self._sums[node, precision] = self._sum(parts, *SUMS[head], precision)
            return self._sums[node, precision]
        values: list[Any] = [self(part, precision) for part in parts]
        if head in _OPERATORS:
            if len(values) == 1:
                return np.asarray(-values[0])
            first, second = map(f64, values) if precision == "float64" else values
            return _held(_OPERATORS[head][1](first, second), precision)
        if head == "fma":
            return _held(f64(values[0]) * f64(values[1]) + f64(values[2]), precision)
        if head == "round":
            return self._rounding(values[0])
        return np.asarray(values[0]) if head.endswith("=") else _held(FUNCTIONS[head][0](*values), precision)

    def _sum(self, parts: tuple[Expression, ...], fused: bool, channels_innermost: bool, precision: str) -> Array:
        """Add the products of the first two parts to the third, or to 0, one at a time."""
        assert self._terms is not None
        total = self(parts[2] if len(parts) > 2 else ZERO, precision)
        terms: Iterable[Evaluator] = self._of_terms.get(channels_innermost) or (
            Evaluator({**self._values, **term}) for term in self._terms(channels_innermost)
        )
        if max(values.size for values in self._values.values()) <= _FEW_VALUES:
            terms = self._of_terms[channels_innermost] = list(terms)
        for of_term in terms:
            product = f64(of_term(parts[0], precision)) * f64(of_term(parts[1], precision))
            total = _held(f64(total) + (product if fused else _held(product, precision)), precision)
        return total
