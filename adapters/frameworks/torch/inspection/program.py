"""A `.pt2` file of torch.export, read as data and run op by op.

`torch.export.load` opens pickles, evaluates the file's expressions for sizes and guards, and loads compiled libraries.
Any of those can run code, so this reads only the graph's JSON and the tensors' bytes, and calls only torch's own ops.
"""

from __future__ import annotations

import json
import operator
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # registers the quantizers of PT2E
from torch._export.serde import serialize
from torch.utils._pytree import tree_leaves

from qconform.adapters.inspection.records import Port

Json = dict[str, Any]
#: Is given a node's entry, its op, and the op's arguments; returns the op's result.
Caller = Callable[[Json, Any, list[Any], dict[str, Any]], Any]

_OP = re.compile(r"torch\.ops\.(aten|prims|quantized_decomposed|torchao)\.(\w+)\.(\w+)")
_TOUCH_FILES = ("from_file", "save")
_ARITHMETIC = (
    *("add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "pos"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_", "getitem"),
)
_ON_SIZES = {
    **{f"_operator.{name}": getattr(operator, name) for name in _ARITHMETIC},
    **{f"torch.sym_{name}": getattr(torch, f"sym_{name}") for name in ("int", "float", "not", "ite", "max", "min")},
    "torch.ops.higher_order.cond": lambda test, then, otherwise, given: (then if test else otherwise)(*given),
    "torch.ops.higher_order.wrap_with_set_grad_enabled": lambda enabled, body, *given: body(*given),
}
_ENUMS = {
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
}
_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_KEYWORD = 2


class Program:
    def __init__(self, path: str) -> None:
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2]: name for name in archive.namelist()}
            if not {"models/model.json", "data/weights/model_weights_config.json"} <= members.keys():
                raise ValueError("it has no graph with plain weights, as torch.export.save writes since torch 2.9")
            module = json.loads(archive.read(members["models/model.json"]))["graph_module"]
            stored = dict(_tensors(lambda name: archive.read(members[name])))
        self.graph: Json = module["graph"]
        self._constants: dict[str, Any] = {}
        self.inputs: list[str] = []
        for ((kind, spec),) in (entry.items() for entry in module["signature"]["input_specs"]):
            if kind in _STORED:
                self._constants[spec["arg"]["name"]] = stored[spec[_STORED[kind]]]
            elif kind == "user_input" and "as_tensor" in spec["arg"]:
                self.inputs.append(spec["arg"]["as_tensor"]["name"])
            elif kind != "constant_input":
                raise ValueError("its forward takes an object or a free number, and only tensors can be given")
        self._returned = ["user_output" in spec for spec in module["signature"]["output_specs"]]
        for node in nodes(self.graph):
            _op(node["target"])

    def ports(self) -> list[Port]:
        described = {name: self.graph["tensor_values"][name] for name in self.inputs}
        return [
            Port(name, str(_dtype(meta)).removeprefix("torch."), [_size(size) for size in meta["sizes"]])
            for name, meta in described.items()
        ]

    def run(self, inputs: Sequence[torch.Tensor], call: Caller) -> list[Any]:
        values = self._constants | dict(zip(self.inputs, inputs, strict=True))
        with torch.inference_mode():
            outputs = _run(self.graph, values, call)
        return [output for output, is_returned in zip(outputs, self._returned, strict=True) if is_returned]


def nodes(graph: Json) -> Iterator[Json]:
    """Those of its branches too."""
    for node in graph["nodes"]:
        yield node
        for branch in (item["arg"]["as_graph"] for item in node["inputs"] if "as_graph" in item["arg"]):
            yield from nodes(branch["graph"])


def modules(node: Json) -> list[str]:
    """The names of the modules that a node was exported from, the outermost first."""
    entries = node["metadata"].get("nn_module_stack", "").split(";")
    return [name for entry in entries for name in entry.split(",")[1:2] if name]


def _dtype(meta: Json) -> torch.dtype:
    return _ENUMS["as_scalar_type"][meta["dtype"]]


def _size(size: Json) -> int | str:
    """A free size goes by the name of its symbol. One that is a formula has no name."""
    if "as_int" in size:
        return int(size["as_int"])
    symbol = re.match(r"Symbol\('(\w+)'", size["as_expr"]["expr_str"])
    return symbol[1] if symbol else "?"


def _tensors(read: Callable[[str], bytes]) -> Iterator[tuple[str, torch.Tensor]]:
    for kind in ("weights", "constants"):
        for name, entry in json.loads(read(f"data/{kind}/model_{kind}_config.json"))["config"].items():
            if entry["use_pickle"]:
                raise ValueError(f"{name} is a pickle, which could run code and is never opened")
            meta, data = entry["tensor_meta"], bytearray(read(f"data/{kind}/{entry['path_name']}"))
            flat = torch.frombuffer(data, dtype=_dtype(meta)) if data else torch.empty(0, dtype=_dtype(meta))
            sizes, strides = ([item["as_int"] for item in meta[key]] for key in ("sizes", "strides"))
            yield name, flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])


def _op(target: str) -> Any:
    if target in _ON_SIZES:
        return _ON_SIZES[target]
    if not (match := _OP.fullmatch(target)) or match[2] in _TOUCH_FILES:
        raise ValueError(f"it calls {target}, which is none of torch's ops on tensors")
    if match[1] == "torchao":
        import torchao.quantization  # noqa: F401 (registers its ops)
    return getattr(getattr(getattr(torch.ops, match[1]), match[2]), match[3])


def _run(graph: Json, values: dict[str, Any], call: Caller) -> list[Any]:
    for node in graph["nodes"]:
        given = [(item, _value(item["arg"], values, call)) for item in node["inputs"]]
        args = [value for item, value in given if item["kind"] != _KEYWORD]
        kwargs = {item["name"]: value for item, value in given if item["kind"] == _KEYWORD}
        result = call(node, _op(node["target"]), args, kwargs)
        if written := list(names(node["outputs"])):
            values |= zip(written, tree_leaves(result), strict=True)
    return [_value(output, values, call) for output in graph["outputs"]]


def names(arguments: Sequence[Json]) -> Iterator[str]:
    for ((_, content),) in (argument.items() for argument in arguments):
        for item in content if isinstance(content, list) else [content]:
            yield item.get("name") or item.get("as_name", "") if isinstance(item, dict) else ""


def _value(argument: Any, values: dict[str, Any], call: Caller) -> Any:
    """An argument is a table of one entry, whose key tells its type."""
    if isinstance(argument, list):
        return [_value(item, values, call) for item in argument]
    if not isinstance(argument, dict):
        return argument
    ((kind, content),) = argument.items()
    if kind == "as_graph":
        branch = content["graph"]
        return lambda *given: _run(branch, dict(zip(names(branch["inputs"]), given, strict=True)), call)
    if kind in ("name", "as_name"):
        return values[content]
    if kind in ("as_float", "as_floats"):  # JSON has no infinity, so that is a word
        return [*map(float, content)] if isinstance(content, list) else float(content)
    if kind in _ENUMS:
        return _ENUMS[kind][content]
    if kind in ("as_none", "as_device"):
        return None if kind == "as_none" else torch.device("cpu")
    return _value(content, values, call)
