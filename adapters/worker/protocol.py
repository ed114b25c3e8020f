"""Messages between the controller and a worker: a JSON header, then the raw bytes of named arrays.

No pickle, because the two sides may run different versions of Python and NumPy.
"""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_PREFIX = struct.Struct("<4sI")
_MAGIC = b"QCF1"
_MAX_HEADER_BYTES = 1 << 26
_MAX_ARRAY_BYTES = 1 << 32

#: Ends the worker's log of a case that raised, so that the controller knows when it has read all of it.
END_OF_LOG = b"\0end of case\0"


class ProtocolError(Exception):
    """What arrived is not a message."""


def encode(body: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> list[bytes]:
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} has type {array.dtype}, which is not a plain number")
        if array.nbytes > _MAX_ARRAY_BYTES:
            raise ValueError(f"{name} has shape {list(array.shape)}, which is too large to be an answer")
    layout = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    header = json.dumps({"body": body, "arrays": layout}, default=_plain).encode()
    return [_PREFIX.pack(_MAGIC, len(header)), header, *(array.tobytes() for array in arrays.values())]


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)


def send(stream: IO[bytes], message: list[bytes]) -> None:
    stream.writelines(message)
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Read one message. Raises EOFError if the stream ends first."""
    magic, length = _PREFIX.unpack(_read(stream, _PREFIX.size))
    if magic != _MAGIC or length > _MAX_HEADER_BYTES:
        raise ProtocolError("the message does not start with a header")
    try:
        header = json.loads(_read(stream, length))
        arrays = {name: _read_array(stream, np.dtype(dtype), shape) for name, dtype, shape in header["arrays"]}
        return dict(header["body"]), arrays
    except (ValueError, TypeError, KeyError, SyntaxError, OverflowError, RecursionError) as error:
        raise ProtocolError(f"the header is malformed: {error}") from error


def _read_array(stream: IO[bytes], dtype: np.dtype[Any], shape: list[int]) -> NDArray[Any]:
    size = math.prod(shape) * dtype.itemsize
    if dtype.kind not in "biuf" or not 0 <= size <= _MAX_ARRAY_BYTES:
        raise ProtocolError(f"an array of {dtype} with shape {shape} cannot be received")
    return np.frombuffer(_read(stream, size), dtype).reshape(shape).copy()


def _read(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return data
