"""A node of an ONNX graph in plain values, and the table of the rules that evaluate one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper

from qconform.inspection.standard.ranges import Range

#: The opset of an op that comes from another format.
OPSET = 21


class NoRule(Exception):
    """What the op gives cannot be worked out. The message says why."""


@dataclass(eq=False)
class Op:
    name: str
    type: str
    #: An optional one that is left out has no name.
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    domain: str = ""
    opset: int = OPSET
    #: It is a part of an integer kernel, whose sums have no rounding.
    precise: bool = False
    #: The file's node that it is, or is a part of.
    source: onnx.NodeProto | None = None

    @classmethod
    def of(cls, node: onnx.NodeProto, opset: int) -> Op:
        attributes = {item.name: _decoded(helper.get_attribute_value(item)) for item in node.attribute}
        domain = "" if node.domain == "ai.onnx" else node.domain
        return cls(node.name, node.op_type, [*node.input], [*node.output], attributes, domain, opset, source=node)

    @property
    def written_as(self) -> str:
        return self.type if self.source is None else str(self.source.op_type)

    @property
    def proto(self) -> onnx.NodeProto:
        if self.source is not None and self.written_as == self.type and self.inputs == [*self.source.input]:
            return self.source
        return helper.make_node(self.type, self.inputs, self.outputs, self.name, domain=self.domain, **self.attributes)

    def input(self, index: int) -> str:
        return self.inputs[index] if index < len(self.inputs) else ""

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def result_type(self, x: Range) -> np.dtype[Any]:
        return np.dtype(np.float64) if self.precise else x.dtype


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


#: Takes the op and its inputs, with None for one that is left out.
Rule = Callable[..., Range | Sequence[Range]]
RULES: dict[str, Rule] = {}


def rule(*types: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(types, function))
        return function

    return register
