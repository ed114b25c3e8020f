"""How an adapter describes a user's model: as layers, each with the calls of the reference that would replay it.

An adapter's `inspection` module has three functions:

- `read(call, path)` loads the file without running it, and returns its `Outline`.
- `trace(call, path, feeds)` runs it, and returns a `Trace`.
- `trace_float(call, path, feeds, replaced)` runs a float model. A layer that reads a tensor named in `replaced` gets
  that value instead, and the layer that writes it still reports its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, Unsupported, supported_if
from qconform.adapters.kernels import as_codes

#: The role of a node that only moves data or works out a shape. It is not reported as a layer.
MOVE = "move"
NOT_COVERED = "the reference does not cover it"
#: Of a node that is not quantized, and so has nothing to check.
IN_FLOAT = "it computes in float"
DEQUANTIZED = "it computes in float on dequantized operands, in a form that the reference does not cover"


@dataclass
class Port:
    """An input of the model. A size that is a word is free. An integer input may have a grid."""

    name: str
    dtype: str | None = None
    shape: list[int | str] | None = None
    scale: float | None = None
    zero_point: int = 0
    #: The shape and type are only those of an example, and others may work.
    example: bool = False

    @property
    def is_fixed(self) -> bool:
        return not self.example and self.shape is not None and all(isinstance(size, int) for size in self.shape)


@dataclass
class Bias:
    """The int32 bias of a layer, as the file has it. `scale` is None where the format gives it none."""

    layer: str
    values: Array
    scale: Array | None
    x_scale: Array
    w_scale: Array


@dataclass
class Outline:
    inputs: list[Port]
    biases: list[Bias] = field(default_factory=list)
    #: Any part of it is, in any way.
    quantized: bool = False


@dataclass
class Tensor:
    """Codes with their grid, or real values."""

    values: Array
    scale: Any = 1.0
    zero_point: Any = 0

    def grid(self, name: str) -> dict[str, Any]:
        """The params `<name>_scale` and `<name>_zero_point`."""
        supported_if(self.values.dtype.name in ("int8", "uint8"), f"the reference has no {self.values.dtype} kernels")
        scale, zero_point = (np.squeeze(item).tolist() for item in (self.scale, self.zero_point))
        return {f"{name}_scale": scale, f"{name}_zero_point": zero_point}

    def named(self, name: str) -> dict[str, Any]:
        return {name: self.values, **self.grid(name)}

    def holding(self, values: Array) -> Tensor:
        return replace(self, values=values)

    def to(self, dtype: str) -> Tensor:
        """The same real values in the other 8-bit type: codes and zero points move by 128."""
        if {self.values.dtype.name, dtype} != {"int8", "uint8"}:
            return self
        zero_point = np.asarray(self.zero_point, np.int32) + (128 if dtype == "uint8" else -128)
        return Tensor(as_codes(self.values, dtype), self.scale, zero_point)

    def transposed(self, *axes: int) -> Tensor:
        return self.holding(self.values.transpose(axes))

    def as_image(self) -> Tensor:
        """Give [batch, channels, length] a height of 1."""
        supported_if(self.values.ndim in (3, 4), "the reference has windows of one or two dimensions only")
        return self.holding(self.values[:, :, None]) if self.values.ndim == 3 else self


@dataclass
class Check:
    """An op of the reference with its inputs and params, and what the runtime made of them."""

    op: str
    #: As the adapter's function for that op names it, since the probes of that name give the dialect.
    api: str
    arguments: dict[str, Any]
    outputs: Outputs


@dataclass
class Node:
    name: str
    #: What the runtime calls it.
    kernel: str
    #: What it does, in a word that its float twin shares: conv, linear, add, clamp, quantize, move and so on.
    role: str
    #: Tensors that are not constants.
    reads: list[str]
    writes: list[str]
    #: Its first output, in the layout that the file has.
    output: Tensor | None = None
    checks: list[Check] = field(default_factory=list)
    #: Why there are no checks.
    unchecked: str = NOT_COVERED
    #: The variant whose kernel this is, if it is not the target's own.
    variant: str = ""
    #: The runtime dequantizes its operands, computes in float32 and quantizes the result.
    simulated: bool = False
    note: str = ""
    multiply_adds: int = 0
    #: It is known from the file alone. Its multiply-adds are then those of one pass, at the least.
    hidden: bool = False
    #: What went wrong in qconform while it described the node.
    error: str = ""

    @property
    def in_float(self) -> bool:
        return self.unchecked == IN_FLOAT and not self.checks and not self.error

    @contextmanager
    def describing(self) -> Iterator[None]:
        """A layer that cannot be put in the reference's terms is unchecked, and says why. A bug of ours is an error."""
        try:
            yield
        except Unsupported as reason:
            self.checks, self.unchecked = [], str(reason)
        except Exception as error:
            self.checks, self.error = [], f"{type(error).__name__}: {error}"


@dataclass
class Trace:
    """The nodes in graph order. `inputs` names the tensor that each feed is."""

    inputs: list[str]
    nodes: list[Node]
    #: How exposing the tensors changed the run; empty if it did not.
    disturbance: str = ""
    #: An output of the model has NaN.
    nan: bool = False


def has_nan(tensors: Iterable[Any]) -> bool:
    return any(np.asarray(values).dtype.kind == "f" and np.isnan(values).any() for values in tensors)


def check(op: str, api: str, y: Tensor, **arguments: Any) -> Check:
    """A check of a kernel from codes to codes of the same type."""
    first = arguments["x" if "x" in arguments else "a"]
    supported_if(first.dtype == y.values.dtype, f"the reference has no kernel from {first.dtype} to {y.values.dtype}")
    grid = {} if op == "qmax_pool2d" else y.grid("y")
    return Check(op, api, {**arguments, **grid, "dtype": first.dtype.name}, {"y": y.values})


def weighted(op: str, api: str, x: Tensor, w: Tensor, y: Tensor, **arguments: Any) -> Check:
    return check(op, api, y, **x.named("x"), **w.named("w"), w_dtype=w.values.dtype.name, **arguments)


def linear(api: str, x: Tensor, w: Tensor, y: Tensor, **arguments: Any) -> Check:
    """`w` is [out, k], and the other two may have any leading axes."""
    outputs, depth = w.values.shape
    x, y = x.holding(x.values.reshape(-1, depth)), y.holding(y.values.reshape(-1, outputs))
    return weighted("qlinear", api, x, w, y, **arguments)


def matmul(api: str, a: Tensor, b: Tensor, y: Tensor, **arguments: Any) -> Check:
    return check("qbatch_matmul", api, y, **a.named("a"), **b.named("b"), b_dtype=b.values.dtype.name, **arguments)


def dynamic(api: str, x: Array, w: Tensor, y: Array, **arguments: Any) -> Check:
    """A linear layer that quantizes `x` itself. `w` is [out, k]."""
    outputs, depth = w.values.shape
    given = {"x": x.reshape(-1, depth), **w.to("int8").named("w"), **arguments}
    return Check("dynamic_linear", api, given, {"y": y.reshape(-1, outputs)})


def lstm(api: str, x: Array, w: Tensor, r: Tensor, outputs: Outputs, **arguments: Any) -> Check:
    """One layer in one direction, with time first and the gates in ONNX's order. `w` and `r` are [4 * hidden, k]."""
    w, r = w.to("int8"), r.to("int8")
    supported_if(not np.any(w.zero_point) and not np.any(r.zero_point), "its weights are not symmetric")
    weights = {"w": w.values, "r": r.values, "w_scale": w.grid("w")["w_scale"], "r_scale": r.grid("r")["r_scale"]}
    return Check("dynamic_lstm", api, {"x": x, **weights, **arguments}, outputs)


def requantization(api: str, x: Tensor, y: Tensor, **arguments: Any) -> Check:
    types = {"dtype": x.values.dtype.name, "y_dtype": y.values.dtype.name}
    return Check("requantize", api, {**x.named("x"), **y.grid("y"), **types, **arguments}, {"y": y.values})


def conversion(op: str, api: str, x: Array, y: Array, codes: Tensor, axis: int | None = None) -> Check:
    """`quantize` or `dequantize`. `codes` is whichever of `x` and `y` has a grid."""
    real = x if op == "quantize" else y
    supported_if(real.dtype == np.float32, f"it converts {real.dtype}")
    scale, zero_point = (np.squeeze(item).tolist() for item in (codes.scale, codes.zero_point))
    grid = {"scale": scale, "zero_point": zero_point, "axis": axis if isinstance(scale, list) else None}
    return Check(op, api, {"x": x, **grid, "dtype": codes.values.dtype.name}, {"y": y})


def concatenation(api: str, parts: Sequence[Tensor], y: Tensor, axis: int, **arguments: Any) -> list[Check]:
    """The reference joins two to four tensors, so more are checked a few at a time."""
    supported_if(len(parts) > 1, "it joins a single tensor")
    edges = np.cumsum([0, *(part.values.shape[axis] for part in parts)])
    checks = []
    for chosen in np.array_split(np.arange(len(parts)), -(-len(parts) // 4)):
        grids = [parts[index].grid("x") for index in chosen]
        given = {name: parts[index].values for name, index in zip("abcd", chosen, strict=False)}
        piece = y.holding(np.take(y.values, range(edges[chosen[0]], edges[chosen[-1] + 1]), axis))
        params = {key: [grid[key] for grid in grids] for key in grids[0]}
        checks.append(check("qconcat", api, piece, **given, **params, axis=axis, **arguments))
    return checks


def same_padding(sizes: Sequence[int], kernel: Sequence[int], stride: Any, dilation: Any = 1) -> list[int]:
    """[top, left, bottom, right] for SAME, which puts an odd pixel at the end."""
    reach = (np.asarray(kernel) - 1) * dilation + 1
    total = np.maximum(reach - (np.asarray(sizes) - 1) % stride - 1, 0)
    return [int(side) for side in (*(total // 2), *(total - total // 2))]


def disturbance(untouched: Sequence[Any], instrumented: Sequence[Any]) -> str:
    """Compare a model's outputs with those that it gives while its tensors are exposed."""
    for index, (before, after) in enumerate(zip(untouched, instrumented, strict=True)):
        if not np.array_equal(before, after, equal_nan=np.asarray(before).dtype.kind == "f"):
            return f"output {index} is not what the untouched model gives"
    return ""


_RECORDS = {record.__name__: record for record in (Port, Bias, Outline, Tensor, Check, Node, Trace)}


def pack(value: Any, arrays: Outputs) -> Any:
    """Turn records into JSON, and move their arrays to `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[str(id(value))] = value
        return {"array": str(id(value))}
    if is_dataclass(value):
        members = {item.name: pack(getattr(value, item.name), arrays) for item in fields(value)}
        return {"record": type(value).__name__, "members": members}
    if isinstance(value, dict):
        return {"members": {key: pack(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [pack(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def unpack(value: Any, arrays: Outputs) -> Any:
    if isinstance(value, list):
        return [unpack(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    members = {key: unpack(item, arrays) for key, item in value["members"].items()}
    return _RECORDS[value["record"]](**members) if "record" in value else members


def served(function: Callable[..., Outline | Trace]) -> Callable[..., Outputs]:
    """Make a function that takes and returns records callable as an op is."""

    @functools.wraps(function)
    def op(call: Call, arguments: Any, **given: Array) -> Outputs:
        arrays: Outputs = {}
        call.facts["answer"] = pack(function(call, **unpack(arguments, given)), arrays)
        return arrays

    return op
