"""Resize takes 8-bit codes as they are. Any other type or grid goes through floats, as in a QDQ model."""

from __future__ import annotations

from typing import Any

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.unweighted import input_of, output_of, restored, same_grid, stored
from qconform.adapters.frameworks.onnxruntime.session import run
from qconform.adapters.graphs import patterns
from qconform.adapters.graphs.builder import Graph


def qresize(call: Call, x: Array, layout: str, **params: Any) -> Outputs:
    graph, source, y, mode = Graph(), input_of(x, params), output_of(params, ["int16"]), params["mode"]
    on_codes = same_grid(source, y) and y.dtype != "int16"
    layout = layout if on_codes else "contiguous"
    ambiguous = layout == "channels_last" and params["size"][0] == x.shape[2]
    supported_if(not ambiguous, "it takes an image for channels-first unless its second axis is resized")
    image = graph.fed(stored(x, layout)) if on_codes else graph.dequantized(*source)
    resized = patterns.resized(graph, image, x.shape, params, layout)
    if on_codes:
        call.using(f"Resize, {mode}, {layout.replace('contiguous', 'channels_first').replace('_', '-')} kernel")
    else:
        call.using(f"DequantizeLinear, Resize, {mode}, then QuantizeLinear", native=False)
        resized = graph.quantized(resized, y.scale, y.zero_point, y.dtype)
    return {"y": restored(run(call, graph, resized, ["Resize"]), layout)}
