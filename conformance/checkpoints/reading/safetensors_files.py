"""Reading a safetensors file, or the shards of one, with the configuration that lies beside them."""

import json
import re
from pathlib import Path
from typing import Any

import ml_dtypes
import msgspec
import numpy as np
import safetensors

from qconform.base.errors import UserError
from qconform.base.files import convert, read_json, read_text
from qconform.base.names import in_order
from qconform.checkpoints.reading.layouts import Settings, grouped
from qconform.checkpoints.reading.stored import Checkpoint, Span, damaged

_INDEX = ".safetensors.index.json"
_TYPES = {
    **{f"{letter.upper()}{8 * size}": f"<{letter}{size}" for letter in "iuf" for size in (1, 2, 4, 8)},
    "BOOL": bool,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": np.uint8,
}


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def read_safetensors(path: Path) -> Checkpoint:
    folder, spans = path if path.is_dir() else path.parent, dict[str, Span]()
    files, listed = _files(path)
    for file in files:
        own = _spans(file)
        if twice := sorted(own.keys() & spans.keys()):
            raise UserError(f"{file}: {twice[0]} is in {spans[twice[0]].path.name} too; name the file that you mean")
        spans |= own
    if lost := [name for name in listed if name not in spans]:
        raise UserError(f"{path}: its index lists {lost[0]}, which no shard holds; copy or download the shards again")
    config, recipe = _configuration(folder), folder / "recipe.yaml"
    method = f"{config.get('quant_method')} {read_text(recipe) if recipe.is_file() else ''}".lower()
    changes = {"transform_config": "rotated", "sparsity_config": "pruned"}
    done = [word for key, word in changes.items() if config.get(key)]
    return Checkpoint(
        path,
        grouped(dict(sorted(spans.items(), key=lambda item: in_order(item[0]))), Settings(config)),
        smoothed="awq" in method or "smoothquant" in method,
        transformed=f"its configuration says that the weights were {done[0]} before quantization" if done else "",
    )


def _files(path: Path) -> tuple[list[Path], list[str]]:
    """The files, and the tensors that their index lists. A shard stands for all its fellows."""
    if path.is_dir():
        indexes, files = sorted(path.glob(f"*{_INDEX}")), sorted(path.glob("*.safetensors"))
        files = [file for file in files if not file.name.startswith(".")]
        if not indexes and not files:
            raise UserError(f"{path}: holds no safetensors file; name the model's file, or the folder that holds it")
        usual = [file for file in (path / f"model{_INDEX}", path / "model.safetensors") if file.exists()]
        choice = usual or indexes
        return _files(choice[0]) if choice else (files, [])
    if path.name.endswith(_INDEX):
        index = convert(path, read_json(path, "copy or download it again"), _Index).weight_map
        return [path.parent / name for name in sorted(set(index.values()))], list(index)
    if shard := re.fullmatch(r"(.*)-(\d+)-of-(\d{1,6})\.safetensors", path.name):
        if (index_file := path.with_name(shard[1] + _INDEX)).is_file() and path.is_file():
            return _files(index_file)
        names = (f"{shard[1]}-{n + 1:0{len(shard[2])}}-of-{shard[3]}.safetensors" for n in range(int(shard[3])))
        return list(dict.fromkeys([path, *map(path.with_name, names)])), []
    return [path], []


def _spans(path: Path) -> dict[str, Span]:
    """The library checks the file. It has no float8 for NumPy and keeps the file mapped, so we read the arrays."""
    try:
        with path.open("rb") as file, safetensors.safe_open(path, "numpy"):
            length = int.from_bytes(file.read(8), "little")
            header = msgspec.json.decode(file.read(length))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}; check the path") from None
    except safetensors.SafetensorError as error:
        raise damaged(path, "safetensors", error) from None
    header.pop("__metadata__", None)
    spans = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        dtype, shape = (_TYPES[entry["dtype"]], entry["shape"]) if entry["dtype"] in _TYPES else ("V1", [end - start])
        spans[name] = Span(path, 8 + length + start, np.dtype(dtype), tuple(shape))
    return spans


def _configuration(folder: Path) -> dict[str, Any]:
    """What the tools write about quantization: in config.json, or in a file of their own."""
    found: dict[str, Any] = {}
    for name in ("quant_config.json", "quantize_config.json", "config.json"):
        if (path := folder / name).is_file():
            document = convert(path, _python_json(path), dict[str, Any])
            keys = ("compression_config", "quantization", "quantization_config")
            for section in map(document.get, keys) if name == "config.json" else [document]:
                found |= section if isinstance(section, dict) else {}
    return found


def _python_json(path: Path) -> Any:
    """Python writes these files, and with them `Infinity`, as for Mamba's `time_step_limit`."""
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not a whole JSON file ({error}); correct it, or copy it again") from None
