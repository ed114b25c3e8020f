"""Exporting a model and preparing it with torchao, with a quantizer that marks weights alone."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.fx import GraphModule
from torchao.quantization import pt2e
from torchao.quantization.pt2e import qat_utils, quantize_pt2e, utils
from torchao.quantization.pt2e.quantizer import QuantizationSpec, Quantizer, annotate_input_qspec_map

WEIGHTED = (torch.ops.aten.conv2d.default, torch.ops.aten.linear.default)
_PATTERNS: dict[Any, GraphModule] = {}


class WeightsOnly(Quantizer):  # type: ignore[misc]
    """Asks for a fake quantizer with these settings on every weight, or for none at all."""

    def __init__(self, settings: dict[str, Any] | None) -> None:
        super().__init__()
        self.settings = settings

    def annotate(self, model: GraphModule) -> GraphModule:
        if self.settings is not None:
            grid = dict(self.settings)
            spec = QuantizationSpec(torch.int8, pt2e.FakeQuantize.with_args(observer=grid.pop("observer")), **grid)
            for node in model.graph.nodes:
                if node.target in WEIGHTED:
                    annotate_input_qspec_map(node, node.args[0], None)
                    annotate_input_qspec_map(node, node.args[1], spec)
                    if len(node.args) > 2 and node.args[2] is not None:
                        annotate_input_qspec_map(node, node.args[2], None)
                    node.meta["quantization_annotation"]._annotated = True
        return model

    def validate(self, model: GraphModule) -> None:
        """Every graph will do."""


def prepare_qat(model: torch.nn.Module, example: torch.Tensor, quantizer: Quantizer) -> GraphModule:
    with patterns_exported_once():
        return quantize_pt2e.prepare_qat_pt2e(torch.export.export(model, (example,)).module(), quantizer)


def set_training(model: GraphModule, training: bool) -> None:
    with patterns_exported_once():
        (pt2e.move_exported_model_to_train if training else pt2e.move_exported_model_to_eval)(model)


@contextmanager
def patterns_exported_once() -> Iterator[None]:
    """torchao exports dozens of fixed search patterns on every call, which takes seconds. Hand it copies instead."""
    export = utils._get_aten_graph_module_for_pattern

    def remembered(pattern: Any, examples: tuple[Any, ...], *options: Any, **named: Any) -> GraphModule:
        captured = tuple(cell.cell_contents for cell in pattern.fn.__closure__ or ())
        given = (*enumerate((*examples, *options)), *named.items())
        key = pattern.fn.__code__, captured, tuple((name, getattr(item, "shape", item)) for name, item in given)
        if key not in _PATTERNS:
            _PATTERNS[key] = export(pattern, examples, *options, **named)
        return copy.deepcopy(_PATTERNS[key])

    with (
        mock.patch.object(utils, export.__name__, remembered),
        mock.patch.object(qat_utils, export.__name__, remembered),
    ):
        yield


def prepare_unquantized(model: torch.nn.Module, example: torch.Tensor) -> GraphModule:
    return quantize_pt2e.prepare_pt2e(torch.export.export(model, (example,)).module(), WeightsOnly(None))


def targets(model: GraphModule) -> list[Any]:
    """The ops that the graph calls."""
    return [node.target for node in model.graph.nodes if node.op == "call_function"]
