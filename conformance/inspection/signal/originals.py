"""Finding, for each layer of a quantized model, the tensor of the float model that its output stands for."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from qconform.adapters.inspection.records import MOVE, Node

#: These have no original, and the search for a layer's neighbours passes through them.
PASSIVE = (MOVE, "quantize", "dequantize", "requantize")
#: The role, and the number of tensors read, of what a quantized layer may have taken in: the last is a bias.
_FUSIBLE = (("batch_norm", 1), ("clamp", 1), ("add", 1))
#: What ONNX Runtime's tools append to the name of a node that they quantize.
_SUFFIX = re.compile(r"(_MatMul)?(_quant|_Q\d+|_Bnb4)?$")


class _Graph:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.layers = {at: node for at, node in enumerate(nodes) if node.output and node.role not in PASSIVE}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            for tensor in dict.fromkeys(node.reads):
                self.readers[tensor].append(node)

    def following(self, node: Node) -> Iterator[Node]:
        for reader in (reader for tensor in node.writes for reader in self.readers[tensor]):
            yield from self.following(reader) if reader.role in PASSIVE else [reader]


def _kind(node: Node) -> tuple[str, int]:
    """A role with the output's size, which no layout changes."""
    assert node.output is not None
    return node.role, node.output.values.size


def find_originals(quantized: Sequence[Node], floating: Sequence[Node]) -> dict[int, tuple[int, int]]:
    """For the index of each quantized node that has an original, those of the original's first and last node.

    Layers of one kind pair by name, and the others in order if both models have as many left. An original then
    takes in the batch norm, bias and clamp behind it, unless the quantized model has those as layers too.
    """
    ours, theirs = _Graph(quantized), _Graph(floating)
    kinds: dict[tuple[str, int], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, graph in enumerate((ours, theirs)):
        for index, node in graph.layers.items():
            kinds[_kind(node)][side].append(index)
    pairs = {}
    for wanting, offered in kinds.values():
        for index in wanting:
            names = quantized[index].name, _SUFFIX.sub("", quantized[index].name, 1)
            if (original := next((other for other in offered if floating[other].name in names), None)) is not None:
                pairs[index] = original
                offered.remove(original)
        left = [index for index in wanting if index not in pairs]
        if len(left) == len(offered):
            pairs |= dict(zip(left, offered, strict=True))

    places, spans = {id(node): index for index, node in enumerate(floating)}, {}
    for index, original in pairs.items():
        own = {(node.role, len(node.reads)) for node in ours.following(quantized[index])}
        end = floating[original]
        while len(readers := theirs.readers[end.writes[0]]) == 1:
            shape = readers[0].role, len(readers[0].reads)
            if shape not in _FUSIBLE or shape in own or not readers[0].output or _kind(readers[0])[1] != _kind(end)[1]:
                break
            end = readers[0]
        spans[index] = original, places[id(end)]
    return spans
