"""Making an array fit an input of the model, where its meaning is clear."""

from collections.abc import Sequence

import numpy as np

from qconform.adapters.inspection.records import Port
from qconform.reference.core.arrays import Array, f32


class Misfit(Exception):
    """What is wrong with an array, and the next step."""


def expectation(ports: Sequence[Port]) -> str:
    """What the model takes.

    >>> expectation([Port("image", "int8", ["batch", 3], scale=0.5, zero_point=-3)])
    'the model takes image: int8 [batch, 3] with scale 0.5 and zero point -3'
    """
    described = []
    for port in ports:
        shape = "of any shape" if port.shape is None else f"[{', '.join(map(str, port.shape))}]"
        grid = "" if port.scale is None else f" with scale {port.scale:.8g} and zero point {port.zero_point}"
        described.append(f"{port.name}: {port.dtype or 'a tensor'} {shape}{grid}{' (as traced)' * port.example}")
    return f"the model takes {', and '.join(described) or 'no inputs'}"


def fits(shape: Sequence[int], wanted: Sequence[int | str]) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(isinstance(size, str) or size == actual for actual, size in pairs)


#: What takes one sample out of an array.
Cut = int | slice | None | tuple[()]


def cuts(shape: tuple[int, ...], port: Port) -> tuple[list[Cut], str]:
    """The samples in an array of this shape, and what that does to it, if anything.

    >>> cuts((3,), Port("x", "float32", ["batch", 3]))
    ([None], 'given a batch axis')
    """
    wanted = port.shape
    if wanted is None or fits(shape, wanted):
        return [()], ""
    if shape and shape[0] and fits(shape[1:], wanted):
        return list(range(shape[0])), ""
    if fits((1, *shape), wanted):
        return [None], "given a batch axis"
    if port.example:
        return [()], ""
    if shape and wanted and isinstance(size := wanted[0], int) and fits(shape[1:], wanted[1:]) and shape[0] > size:
        if shape[0] % size:
            raise Misfit(f"has {shape[0]} rows", f"give a multiple of {size}")
        return [slice(start, start + size) for start in range(0, shape[0], size)], f"cut into batches of {size}"
    is_transposed = len(shape) > 2 and any(
        fits(other, wanted) for other in ((shape[0], shape[-1], *shape[1:-1]), (shape[0], *shape[2:], shape[1]))
    )
    raise Misfit(f"has shape {list(shape)}", "move its channels there" if is_transposed else "give it that shape")


def converted(values: Array, port: Port) -> tuple[Array, str]:
    """In the input's type, and what was done, if anything."""
    values = np.asarray(values, values.dtype.newbyteorder("="), order="C")
    given, is_real = values.dtype.name, values.dtype.kind == "f"
    if values.dtype.kind not in "biuf" or port.dtype == "object":
        raise Misfit(f"is {given}", "give plain numbers")
    dtype = np.dtype(port.dtype or ("float32" if given == "float64" else given))
    if dtype == values.dtype:
        return values, ""
    if port.scale is not None and is_real:
        return _quantized(values, port, dtype)
    if port.scale is not None and values.itemsize <= dtype.itemsize:
        raise Misfit(f"is {given}", f"give codes as {dtype}, or real values as floats")
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
    if is_real and dtype.kind == "f":
        if np.any(np.isinf(result) & np.isfinite(values)):
            raise Misfit(f"has values beyond {dtype}", "scale them")
    elif not np.array_equal(result, values):
        raise Misfit(f"is {given}, with values that {dtype} does not hold", "convert it")
    return result, f"converted from {given} to {dtype}"


def _quantized(values: Array, port: Port, dtype: np.dtype[np.generic]) -> tuple[Array, str]:
    if np.isnan(values).any():
        raise Misfit("has NaN", "give finite values")
    with np.errstate(over="ignore"):
        codes, limits = np.rint(f32(values) / f32(port.scale or 1)) + port.zero_point, np.iinfo(dtype.name)
    is_cut = bool(np.any((codes < limits.min) | (codes > limits.max)))
    if is_cut and np.all(values % 1 == 0) and limits.min <= values.min() and values.max() <= limits.max:
        raise Misfit("has whole numbers beyond the input's real range", f"if they are codes, save them as {dtype}")
    words = f"quantized to {dtype} with scale {port.scale:.8g} and zero point {port.zero_point}"
    return codes.clip(limits.min, limits.max).astype(dtype), words + ", which cut off some values" * is_cut
