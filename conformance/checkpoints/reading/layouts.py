"""How each tool lays a quantized matrix out as several safetensors: compressed-tensors, GPTQ, AWQ and MLX."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qconform.checkpoints.reading.stored import Quantized, Span, Unreadable, WrongSize
from qconform.checkpoints.weights import Coded
from qconform.reference.core.arrays import Array, f32, f64
from qconform.reference.tensors.blockwise.elements import E4M3, E8M0
from qconform.reference.tensors.blockwise.formats import BLOCK_FORMATS, Parts
from qconform.reference.tensors.blockwise.packing import Stream

#: The rows that the eight codes of one of AWQ's words belong to.
AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)
_USUAL_SIZES = (128, 64, 32, 16, 256, 512, 1024)


@dataclass(frozen=True)
class Settings:
    """A checkpoint's configuration. Without one, the shapes of the tensors tell what they can."""

    config: Mapping[str, Any]

    @functools.cached_property
    def group_sizes(self) -> list[int]:
        return list(dict.fromkeys(_numbers(self.config, ("group_size", "q_group_size", "block_structure"))))

    def word(self, *keys: str) -> str:
        return next((str(self.config[key]).lower() for key in keys if self.config.get(key)), "")

    def block_size(self, length: int, count: int) -> int:
        """The size of `count` blocks that cover `length` weights. The last may be short."""
        even = [length // count] if count and length % count == 0 else []
        for size in [length, *(self.group_sizes or [*even, *_USUAL_SIZES])]:
            if -(-length // size) == count:
                return size
        stated = f"; the configuration has groups of {self.group_sizes[0]}" if self.group_sizes else ""
        raise WrongSize(f"{count} scales do not fit {length} weights{stated}")


def _numbers(value: Any, keys: tuple[str, ...], wanted: bool = False) -> Iterator[int]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _numbers(inner, keys, key in keys)
    elif isinstance(value, list):
        for inner in value:
            yield from _numbers(inner, keys, wanted)
    elif wanted and isinstance(value, int) and value > 0:
        yield value


@dataclass(frozen=True)
class _Layer:
    """The tensors of one layer, by the last part of their names."""

    name: str
    spans: Mapping[str, Span]
    settings: Settings
    #: The row length of the float weights, if they are given.
    columns: int | None

    def matrix(self, *names: str) -> Array:
        """The first of these that it has, with leading axes as more rows."""
        if not (span := next(filter(None, map(self.spans.get, names)), None)) or not span.size:
            raise WrongSize(f"{self.name}.{names[0]} is missing or empty")
        return span.read().reshape(-1, span.shape[-1] if len(span.shape) > 1 else 1)

    def expect(self, name: str, values: Array, *shape: int) -> Array:
        if values.shape != shape:
            raise WrongSize(f"{name} has the shape {list(values.shape)}, where the other parts need {list(shape)}")
        return values


def _unpacked(words: Array, bits: int, count: int) -> Array:
    """Each row is a little-endian stream of bits."""
    if not 2 <= bits <= 8:
        raise Unreadable(f"its codes have {bits} bits")
    if -(-count * bits // (8 * words.itemsize)) != words.shape[1]:
        raise WrongSize(f"{words.shape[1] * words.itemsize} bytes a row do not fit {count} codes of {bits} bits")
    return Stream(bits).unpack(np.ascontiguousarray(words).view(np.uint8), count)["codes"]


def _bits(words: Array, count: int) -> int:
    """The widest codes of which `count` fit in a row, with the usual widths first where padding leaves a choice."""
    fitting = (bits for bits in (4, 8, 2, 3, 5, 6, 7, 1) if -(-count * bits // 32) == words.shape[1])
    if words.itemsize != 4 or not (bits := next(fitting, 0)):
        raise WrongSize(f"{words.shape[1] * words.itemsize} bytes a row do not fit {count} codes")
    return bits


def _coded(layer: _Layer, format: str, parts: Parts, size: int | None = None) -> Coded:
    """Find the blocks from the shape of the scales."""
    (rows, columns), scale = parts["codes"].shape, parts["scale"]
    if scale.dtype.kind in "iu":
        raise Unreadable("its scales are integers")
    size = size or layer.settings.block_size(columns, scale.shape[1])
    is_tiled = len(scale) != rows and (format.startswith("float8") or scale.size == 1)
    block_rows = layer.settings.block_size(rows, len(scale)) if is_tiled else 1
    for name in parts.keys() - {"codes", "tensor_scale"}:
        layer.expect(name, parts[name], -(-rows // block_rows), -(-columns // size))
    real = scale.dtype.name if scale.dtype.name in ("float16", "bfloat16") else "float32"
    floats = {name: f32(parts[name]) for name in ("scale", "offset") if name in parts}
    return Coded(format, parts | floats, size, block_rows, real)


def _integers(layer: _Layer, bits: int, codes: Array, scale: Array, zero_point: Array | None, index: str) -> Coded:
    """From unsigned codes. Where `index` names the block of each column, the columns are sorted by it."""
    middle, order = 1 << (bits - 1), None
    if index in layer.spans and (blocks := layer.matrix(index).ravel()).max() >= 0:
        order = np.argsort(layer.expect(index, blocks, codes.shape[1]), kind="stable")
        if not np.array_equal(
            blocks[order], np.arange(len(order)) // layer.settings.block_size(len(order), scale.shape[1])
        ):
            raise WrongSize(f"{index} does not give each of the {scale.shape[1]} groups its share of the columns")
        codes, order = (codes, None) if (np.diff(blocks) >= 0).all() else (codes[:, order], order)
    if zero_point is None or (layer.expect("zero_point", zero_point, *scale.shape) == middle).all():
        format, parts = f"int{bits}", {"codes": (codes - np.uint8(middle)).view(np.int8)}
    else:
        format, parts = f"uint{bits}", {"codes": codes, "zero_point": zero_point}
    return replace(_coded(layer, format, parts | {"scale": scale}), columns=order)


def _microscaled(layer: _Layer, format: str, packed: Array, scale: Array, whole: Array | None = None) -> Coded:
    record, packed = BLOCK_FORMATS[format], packed.view(np.uint8)
    parts = record.unpack(packed, (len(packed), record.layout.columns(packed.shape[1])))
    if scale.itemsize == 1:
        scale = (E8M0 if format.startswith("mx") else E4M3).values(scale.view(np.uint8))
    if whole is not None:
        parts["tensor_scale"] = layer.expect("the tensor's scale", whole, 1, 1).reshape(())
    return _coded(layer, format, parts | {"scale": f32(scale)}, record.block_size)


def _packed(layer: _Layer) -> Coded:
    """compressed-tensors, with 4-bit floats in bytes or integers in words."""
    packed, scale = layer.matrix("weight_packed"), layer.matrix("weight_scale")
    if "weight_global_scale" in layer.spans:
        return _microscaled(layer, "nvfp4", packed, scale, 1 / f64(layer.matrix("weight_global_scale")))
    if packed.itemsize == 1 and scale.dtype == np.uint8 and packed.shape[1] != 24 * scale.shape[1]:
        return _microscaled(layer, "mxfp4", packed, scale)
    if packed.itemsize == 1 or layer.settings.word("format") == "marlin-24":
        raise Unreadable("it is packed in a way that qconform does not know")
    *rows, columns = layer.matrix("weight_shape").ravel().tolist()
    bits, zero_point = _bits(packed, columns), None
    codes = layer.expect("weight_packed", _unpacked(packed, bits, columns), math.prod(rows), columns)
    if "weight_zero_point" in layer.spans:
        zero_point = layer.matrix("weight_zero_point")
        if zero_point.itemsize == 1:
            zero_point = zero_point.view(np.uint8) + np.uint8(1 << (bits - 1))
        else:
            matrices = np.array_split(zero_point, math.prod(rows[:-1]))
            zero_point = np.concatenate([_unpacked(words.T, bits, rows[-1]).T for words in matrices])
    return _integers(layer, bits, codes, scale, zero_point, "weight_g_idx")


def _one_a_byte(layer: _Layer) -> Coded:
    """compressed-tensors without packing, and the float8 checkpoints of other tools."""
    codes, scale = layer.matrix("weight"), layer.matrix("weight_scale", "weight_scale_inv")
    if codes.dtype.name == "float8_e4m3fn" and scale.dtype == np.uint8 and len(scale) == len(codes):
        return _microscaled(layer, "mxfp8_e4m3", codes, scale)
    if codes.dtype.name.startswith("float8"):
        return _coded(layer, codes.dtype.name, {"codes": f32(codes), "scale": scale})
    if codes.dtype != np.int8:
        raise Unreadable("it is packed in a way that qconform does not know")
    stated = set(_numbers(layer.settings.config, ("num_bits",)))
    bits = min(
        (n for n in stated if 2 <= n < 8 and -(2 ** (n - 1)) <= codes.min() <= codes.max() < 2 ** (n - 1)), default=8
    )
    middle = np.uint8(1 << (bits - 1))
    zero_point = (
        layer.matrix("weight_zero_point").astype(np.uint8) + middle if "weight_zero_point" in layer.spans else None
    )
    return _integers(layer, bits, codes.view(np.uint8) + middle, scale, zero_point, "weight_g_idx")


def _by_columns(layer: _Layer) -> Coded:
    """GPTQ packs each column of [k, out], and AWQ each row. Both pack the zero points along `out`."""
    if (version := layer.settings.word("checkpoint_format", "version", "format")) in _OTHER_KERNELS:
        raise Unreadable(f"it is packed for the {version} kernel")
    words, scale, zeros = layer.matrix("qweight"), layer.matrix("scales").T, layer.matrix("qzeros")
    out, bits = len(scale), _bits(zeros, len(scale))
    zero_point = _unpacked(zeros, bits, out).T
    if words.shape[1] == out:
        columns = math.prod(layer.spans["g_idx"].shape) if "g_idx" in layer.spans else len(words) * 32 // bits
        if layer.settings.word("checkpoint_format", "format") != "gptq_v2" and not _is_bare_v2(layer, zero_point, bits):
            zero_point = (zero_point + np.uint8(1)) & np.uint8(2**bits - 1)
        return _integers(layer, bits, _unpacked(words.T, bits, columns), scale, zero_point, "g_idx")
    if bits != 4 or out % 8:
        raise WrongSize(f"qweight has the shape {list(words.shape)}, and scales {list(scale.T.shape)}")
    rows = np.arange(out).reshape(-1, 8)[:, np.argsort(AWQ_ORDER)].ravel()
    return _integers(layer, bits, _unpacked(words, bits, out).T[rows], scale, zero_point[rows], "")


_OTHER_KERNELS = ("gemv", "gemv_fast", "marlin", "bitblas")


def _is_bare_v2(layer: _Layer, zero_point: Array, bits: int) -> bool:
    """Without a configuration, only the zero points of a symmetric layer tell that they are not stored less one."""
    return not layer.settings.config and bool(np.median(zero_point) == 1 << (bits - 1) == np.percentile(zero_point, 5))


def _mlx(layer: _Layer) -> Coded:
    words, scale = layer.matrix("weight"), layer.matrix("scales")
    if scale.dtype == np.uint8:
        format = {2: "nvfp4_one_level", 4: "mxfp4", 8: "mxfp8_e4m3"}.get(words.shape[1] // scale.shape[1])
        if not format:
            raise WrongSize(f"{scale.shape[1]} scales do not fit {words.shape[1]} words")
        return _microscaled(layer, format, words, scale)
    own = layer.settings.config.get(layer.name)
    stated = (own if isinstance(own, dict) else layer.settings.config).get("group_size")
    columns = stated * scale.shape[1] if isinstance(stated, int) and stated > 0 else layer.columns
    if not columns:  # any size that fits will show scales that are not finite
        sizes = (size for size in (64, 32, 128) if 32 * words.shape[1] / (size * scale.shape[1]) in range(2, 9))
        columns = next(sizes, 64) * scale.shape[1]
    bits = _bits(words, columns)
    if isinstance(stated, int) and bits != (own if isinstance(own, dict) else layer.settings.config).get("bits", bits):
        raise WrongSize(f"{words.shape[1]} words and {scale.shape[1]} scales a row do not fit the configuration's bits")
    parts = {"codes": _unpacked(words, bits, columns), "scale": scale, "offset": layer.matrix("biases")}
    return _coded(layer, f"uint{bits}_offset", parts, -(-columns // scale.shape[1]))


_BESIDE_WEIGHT = ("weight_scale", "weight_scale_inv", "weight_zero_point", "weight_g_idx", "weight_shape")
#: Each layout with the tensor that holds its codes, and the others that belong to it.
_LAYOUTS: tuple[tuple[str, Callable[[_Layer], Coded], str, tuple[str, ...]], ...] = (
    ("compressed-tensors", _packed, "weight_packed", (*_BESIDE_WEIGHT, "weight_global_scale")),
    ("GPTQ or AWQ", _by_columns, "qweight", ("scales", "qzeros", "g_idx")),
    ("MLX", _mlx, "weight", ("scales", "biases")),
    ("compressed-tensors", _one_a_byte, "weight", _BESIDE_WEIGHT),
)


def grouped(spans: Mapping[str, Span], settings: Settings) -> dict[str, Span | Quantized]:
    """With the parts of each quantized matrix as one tensor, under the name that its float weights had."""
    tensors, taken = dict[str, Span | Quantized](), set[str]()
    for name, span in spans.items():
        layer, dot, last = name.rpartition(".")
        tensors[name] = span
        for title, load, main, others in () if span.is_float else _LAYOUTS:
            own = {part: spans[layer + dot + part] for part in (main, *others) if layer + dot + part in spans}
            if last == main and (len(own) > 1 or main != "weight"):
                del tensors[name]
                taken |= {layer + dot + part for part in own if part != main}
                loader = functools.partial(_load, load, layer, own, settings)
                tensors[f"{layer}{dot}weight"] = Quantized(title, sum(part.size for part in own.values()), loader)
                break
    return {name: tensor for name, tensor in tensors.items() if name not in taken}


def _load(
    load: Callable[[_Layer], Coded], name: str, spans: Mapping[str, Span], settings: Settings, columns: int | None
) -> Coded:
    return load(_Layer(name, spans, settings, columns))
