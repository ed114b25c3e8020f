"""How an adapter describes a user's model: as layers, each with the calls of the reference that would replay it.

Its manifest names the files that it takes, under `inspects`: a format that qconform knows by its first bytes, or else
a suffix such as ".pte". For any format but ONNX, its `inspection` module has these functions:

- `read(call, path)` loads the file without running it, and returns its `Outline`.
- `trace(call, path, feeds)` runs it, and returns a `Trace`.
- `trace_float(call, path, feeds, replaced)` runs a float model. A layer that reads a tensor named in `replaced` gets
  that value instead, and the layer that writes it still reports its own.
- `perturb(call, path, feeds, errors, left_out)` runs a float model once for each list of names in `left_out`, with
  each of `errors` but those added to the tensor of its name. It returns the outputs of each run.

qconform reads an ONNX file itself, so for that format the runtime only runs it:

- `run(call, path, feeds, changes, settings)` returns the outputs by name, for each of `changes` to the feeds.
- `watch(call, path, feeds, wanted, settings)` returns a `Sight`. `exposing.watch_by_outputs` makes one from `run`.

An adapter may also have these:

- `tuning(call)` returns the `Tuning` that a fault can be avoided with.
- `runner(call, settings)` returns the source of a function `run(path, inputs)`, for a script that reproduces a fault.
- `excerpt(call, path, feeds, tensor)`, unless it is for ONNX, returns the `Excerpt` of the layer that writes `tensor`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qconform.adapters.api import Array, Outputs, Unsupported, supported_if
from qconform.adapters.arguments.kernels import as_codes

#: The role of a node that only moves data or works out a shape. It is not reported as a layer.
MOVE = "move"
#: The role of such a node once it is found wrong, or qconform has failed on it. Then it is reported.
MOVED = "moved"
NOT_COVERED = "the reference does not cover it"
#: Of a node that is not quantized, and so has nothing to check.
IN_FLOAT = "it computes in float"
DEQUANTIZED = "it computes in float on dequantized operands, in a form that the reference does not cover"
#: The note of a node that goes by the name of its output.
UNNAMED = "it has no name in the file"
#: How the reason begins for a layer that did not run. Only such a one can be cleared by another sample.
UNREACHED = "no sample reaches it"
WITHOUT_VNNI = "x86 CPUs with AVX2 or AVX-512 but no VNNI, and not those with VNNI or AMX, nor Arm"
_CODES = ("int8", "uint8", "int16")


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
    #: The entry point that takes it, in a model with several.
    signature: str = ""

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
        supported_if(self.values.dtype.name in _CODES, f"the reference has no {self.values.dtype} kernels")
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
class Formula:
    """A layer that the reference has no op for: ONNX's op on the real values of the inputs, rounded to `y`'s grid."""

    op: str
    #: None for an optional one that is left out. Scales broadcast over the values.
    inputs: list[Tensor | None]
    y: Tensor
    attributes: dict[str, Any] = field(default_factory=dict)
    #: The real values at which a fused activation clamps.
    limits: Sequence[float | None] = (None, None)
    #: If the kernel quantizes the first input to 8 bits: for each known way, the axes that share a range, most first.
    on_the_fly: Sequence[Sequence[int]] = ()


@dataclass
class Node:
    name: str
    #: What the runtime calls it.
    kernel: str
    #: What it does, in a word that the float model's layer shares: conv, linear, add, clamp, quantize, move and so on.
    role: str
    #: Tensors that are not constants.
    reads: list[str]
    writes: list[str]
    #: Its first output, in the layout that the file has.
    output: Tensor | None = None
    checks: list[Check] = field(default_factory=list)
    formulas: list[Formula] = field(default_factory=list)
    #: Why there are neither checks nor formulas.
    unchecked: str = NOT_COVERED
    #: The variant whose kernel this is, if it is not the target's own.
    variant: str = ""
    #: The runtime dequantizes its operands, computes in float32 and quantizes the result.
    simulated: bool = False
    #: The CPUs on which its kernel adds pairs of products in 16 bits, in words.
    saturates_on: str = ""
    #: It is in a loop, and nodes of the same name are its other iterations.
    repeats: bool = False
    note: str = ""
    multiply_adds: int = 0
    #: It is known from the file alone. Its multiply-adds are then those of one pass, at the least.
    hidden: bool = False
    #: What went wrong in qconform while it described the node.
    error: str = ""

    @property
    def in_float(self) -> bool:
        return self.unchecked == IN_FLOAT and not (self.checks or self.formulas or self.error)

    @contextmanager
    def describing(self) -> Iterator[None]:
        """A layer that cannot be put in the reference's terms is unchecked, and says why. A bug of ours is an error."""
        try:
            yield
        except Unsupported as reason:
            self.checks, self.unchecked = [], str(reason)
        except Exception as error:
            self.fail(in_words(error))

    def describe(
        self, by_reference: Callable[[], list[Check]] | None, by_formula: Callable[[], Formula] | None
    ) -> None:
        """The reference comes first, since it can name a cause."""
        try:
            self.checks = by_reference() if by_reference else []
        except Unsupported:
            if not by_formula:
                raise
        if by_formula and not self.checks:
            self.formulas = [by_formula()]

    def fail(self, error: str) -> None:
        self.checks, self.error, self.role = [], error, MOVED if self.role == MOVE else self.role


@dataclass
class Trace:
    """The nodes in graph order. `inputs` names the tensor that each feed is."""

    inputs: list[str]
    nodes: list[Node]
    #: How exposing the tensors changed the run; empty if it did not.
    disturbance: str = ""
    #: An output of the model has NaN.
    nan: bool = False
    outputs: dict[str, Tensor] = field(default_factory=dict)
    #: The execution providers that ran it, in words.
    providers: str = ""


@dataclass
class Kernel:
    """A node of the graph that a runtime makes of an ONNX file."""

    #: That of the file's node which it stands for, if there is one.
    name: str
    op: str
    inputs: list[str]
    outputs: list[str]
    #: As in a `Check`. A float kernel has none.
    api: str = ""
    #: These two are as in a `Node`.
    variant: str = ""
    saturates_on: str = ""
    #: The grid of the codes that it writes.
    scale: float | None = None
    zero_point: int = 0


@dataclass
class Sight:
    """What a run of an ONNX file shows: its outputs, and whichever other tensors the runtime has, by its own names."""

    values: Outputs
    kernels: list[Kernel] = field(default_factory=list)
    disturbance: str = ""
    providers: str = ""


@dataclass
class Excerpt:
    """A model of one layer, whose first output is that of the layer's node."""

    #: The bytes of its file.
    content: Array
    inputs: list[Array]


@dataclass
class Setting:
    #: What the user does, in words.
    words: str
    settings: dict[str, Any]
    #: It is tried only on a layer with one of these causes or kernels.
    helps: list[str]


@dataclass
class Tuning:
    """What a user can set on a runtime."""

    options: list[Setting] = field(default_factory=list)
    #: The optimizer's passes, the narrowest first. The setting `without` lists those that are turned off.
    passes: list[str] = field(default_factory=list)
    #: How the user turns passes off, with {} for their list.
    turning_off: str = ""
    #: The variant that runs each node as it is written, with no optimizer.
    as_written: str | None = None


def in_words(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def has_nan(tensors: Iterable[Any]) -> bool:
    return any(np.asarray(values).dtype.kind == "f" and np.isnan(values).any() for values in tensors)


def disturbance(untouched: Sequence[Any], instrumented: Sequence[Any]) -> str:
    """Compare a model's outputs with those that it gives while its tensors are exposed."""
    for index, (before, after) in enumerate(zip(untouched, instrumented, strict=True)):
        if not np.array_equal(before, after, equal_nan=np.asarray(before).dtype.kind == "f"):
            return f"output {index} is not what the untouched model gives"
    return ""
