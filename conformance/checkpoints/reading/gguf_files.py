"""Reading a GGUF file, or the parts that `llama-gguf-split` makes of one."""

import functools
import itertools
import re
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np

from qconform.base.errors import UserError
from qconform.checkpoints.reading.stored import Checkpoint, Quantized, Span, Unreadable, damaged
from qconform.checkpoints.weights import Coded, Packed, Weights
from qconform.reference.tensors.blockwise.formats import BLOCK_FORMATS

_LENGTH = struct.Struct("<Q")
#: An array begins with the type of its items and their count.
_ARRAY = struct.Struct("<IQ")


class _Reader(gguf.GGUFReader):  # type: ignore[misc]
    """It steps over arrays. The library makes objects for each token of a vocabulary, in seconds and gigabytes."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if self.byte_order != "I":
            raise UserError(f"{self.data.filename}: is big-endian; convert it with gguf-convert-endian")
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        content, end = self.data.data, int(orig_offs) + _ARRAY.size
        kind, count = _ARRAY.unpack_from(content, orig_offs)
        if kind == gguf.GGUFValueType.STRING:
            for _ in range(count):
                end += _LENGTH.size + _LENGTH.unpack_from(content, end)[0]
        elif kind == gguf.GGUFValueType.ARRAY:
            for _ in range(count):
                end += self._get_field_parts(end, kind)[0]
        else:
            end += count * np.dtype(self.gguf_scalar_to_np[kind]).itemsize
        return end - orig_offs, [], [], []

    def value(self, key: str) -> Any:
        field = self.get_field(key)
        return field.contents() if field and field.types else None


def read_gguf(path: Path) -> Checkpoint:
    paths, tensors = _parts(path), dict[str, Span | Quantized]()
    first = _open(paths[0])
    if (count := first.value("split.count") or 1) != len(paths):
        raise UserError(
            f"{path}: is one of {count} parts; give them their names back, as in NAME-00001-of-{count:05}.gguf"
        )
    for part in paths:
        reader = first if part == paths[0] else _open(part)
        for one, following in itertools.pairwise(sorted(reader.tensors, key=lambda tensor: tensor.data_offset)):
            if one.data_offset + one.n_bytes > following.data_offset and following.n_bytes:
                raise UserError(f"{part}: {one.name} and {following.name} share bytes; write the file again")
        tensors |= {tensor.name: _tensor(part, tensor) for tensor in reader.tensors}
    for name, tensor in tensors.items():
        if isinstance(tensor, Quantized) and f"{name.removesuffix('.weight')}.scale" in tensors:
            tensors[name] = replace(tensor, load=_with_second_scale)
    architecture = str(first.value("general.architecture") or "")
    queries = first.value(f"{architecture}.attention.head_count")
    heads = {"attn_q": queries, "attn_k": first.value(f"{architecture}.attention.head_count_kv") or queries}
    return Checkpoint(path, tensors, architecture, {name: n for name, n in heads.items() if isinstance(n, int) and n})


def _parts(path: Path) -> list[Path]:
    if not (split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", path.name)):
        return [path]
    return [path.with_name(f"{split[1]}-{n + 1:05}-of-{split[2]}.gguf") for n in range(int(split[2]))] or [path]


def _open(path: Path) -> _Reader:
    try:
        return _Reader(path)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None
    except (ValueError, LookupError, OverflowError, RecursionError, struct.error) as error:
        if "GGMLQuantizationType" in str(error):
            raise UserError(f"{path}: has a tensor of an unknown type ({error}); upgrade the package gguf") from None
        raise damaged(path, "GGUF", "it ends inside a tensor" if "reshape" in str(error) else error) from None


def _tensor(path: Path, tensor: gguf.ReaderTensor) -> Span | Quantized:
    kind, shape = tensor.tensor_type, tuple(reversed(tensor.shape.tolist()))
    if kind.name == "BF16":
        return Span(path, tensor.data_offset, np.dtype(ml_dtypes.bfloat16), shape)
    if gguf.GGML_QUANT_SIZES[kind][0] == 1:
        return Span(path, tensor.data_offset, tensor.data.dtype, shape)
    span = Span(path, tensor.data_offset, tensor.data.dtype, tensor.data.shape)
    return Quantized(kind.name, span.size, functools.partial(_load, span, kind))


def _with_second_scale(columns: int | None) -> Weights:
    raise Unreadable("it has a second scale in a tensor of its own")


def _load(span: Span, kind: gguf.GGMLQuantizationType, columns: int | None) -> Weights:
    packed = Packed(kind, span.read().reshape(-1, span.shape[-1]))
    for name in (f"gguf_{kind.name.lower()}", kind.name.lower()):
        if (record := BLOCK_FORMATS.get(name)) and record.block_size:
            return Coded(name, record.unpack(packed.data, (packed.shape[0], packed.shape[1])), record.block_size)
    try:
        gguf.dequantize(packed.data[:1], kind)
    except NotImplementedError:
        raise Unreadable(f"the package gguf cannot decode {kind.name}") from None
    return packed
