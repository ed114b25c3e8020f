"""Checking the stored parts of a quantized matrix, and deriving its codes from its bytes or the reverse."""

import numpy as np

from qconform.reference.core.arguments import as_tensor, require, require_choice, require_shape
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.registry import Arguments, InputType
from qconform.reference.tensors.blockwise.blocking import Blocking
from qconform.reference.tensors.blockwise.elements import Element, Integers
from qconform.reference.tensors.blockwise.formats import BLOCK_FORMATS, BlockFormat

_SCALES = ("scale", "zero_point", "offset", "tensor_scale")


def _record(arguments: Arguments) -> BlockFormat:
    require_choice("format", arguments["format"], list(BLOCK_FORMATS))
    return BLOCK_FORMATS[arguments["format"]]


PART_TYPES: dict[str, InputType] = {
    "codes": lambda arguments: _record(arguments).element.storage,
    "packed": "uint8",
    "scale": "float32",
    "zero_point": "uint8",
    "offset": "float32",
    "tensor_scale": "float32",
}


def complete_parts(arguments: Arguments) -> None:
    record, name = _record(arguments), arguments["format"]
    for part, dtype in PART_TYPES.items():
        if arguments[part] is not None:
            arguments[part] = as_tensor(part, arguments[part], dtype(arguments) if callable(dtype) else dtype)
    blocking = Blocking.given(arguments, _shape(arguments, record))
    arguments.update(shape=list(blocking.shape), block_size=blocking.block_size)
    held = {}
    if arguments["packed"] is not None:
        require_shape("packed", arguments["packed"], record.packed_shape(blocking.shape))
        held = record.unpack(arguments["packed"], blocking.shape)
    for part in ("codes", *_SCALES):
        given = arguments[part]
        if part not in record.types:
            require(given is None, part, f"is no part of {name}; leave it out")
        elif part in held:
            agrees = given is None or np.array_equal(given, held[part], equal_nan=True)
            require(agrees, part, "is not what `packed` holds; give one of the two")
            arguments[part] = held[part]
        else:
            require(given is not None, part, f"is missing; {name} needs it")
            arguments[part] = _checked(part, given, blocking)
    if not held:
        require("sub_scale" not in record.scales, "packed", f"is missing; {name} is read from its bytes")
        arguments["packed"] = record.pack(arguments)


def _shape(arguments: Arguments, record: BlockFormat) -> tuple[int, ...]:
    field = "packed" if arguments["codes"] is None else "codes"
    matrix = arguments[field]
    require(matrix is not None, "packed", "is missing; give the bytes, or `codes`")
    require(matrix.ndim == 2 and matrix.size, field, f"has shape {list(matrix.shape)}; give a matrix that is not empty")
    derived = matrix.shape if field == "codes" else (len(matrix), record.layout.columns(matrix.shape[1]))
    shape = tuple(arguments["shape"] or derived)
    require(derived[1], field, f"has rows of {matrix.shape[1]} bytes, less than one block of {arguments['format']}")
    require(len(shape) == 2 and min(shape) > 0, "shape", f"is {list(shape)}; give [rows, columns]")
    return shape


def _checked(part: str, given: Array, blocking: Blocking) -> Array:
    """A part in its full shape. One that has the type of the weights is rounded to it."""
    shape = {"codes": blocking.shape, "tensor_scale": ()}.get(part, blocking.grid)
    values = np.full(shape, given) if given.ndim == 0 else given
    require_shape(part, values, shape)
    if kind := blocking.format.types[part]:
        require(_holds(kind, values), part, "has numbers that its type does not hold; give what block_quantize returns")
    return values if kind or part == "tensor_scale" else blocking.real.nearest(values)


def _holds(kind: Element, values: Array) -> bool:
    if isinstance(kind, Integers) and not (kind.limits[0] <= values.min() and values.max() <= kind.limits[1]):
        return False
    with np.errstate(all="ignore"):
        return bool(np.array_equal(f32(kind.values(kind.patterns(values))), values, equal_nan=True))
