"""Resize takes 8-bit codes as they are, in two layouts. Any other type or grid goes through floats, as in a QDQ model."""

from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.unweighted import input_of, output_of, restored, same_grid, stored
from qconform.adapters.frameworks.onnx_graph import Graph
from qconform.adapters.frameworks.onnxruntime.session import run


def qresize(call: Call, x: Array, mode: str, layout: str, **params: Any) -> Outputs:
    graph, source, y = Graph(), input_of(x, params), output_of(params, ["int16"])
    on_codes = same_grid(source, y) and y.dtype != "int16"
    layout = layout if on_codes else "contiguous"

    def for_each_axis(batch: int, channels: int, image: list[Any], dtype: Any) -> str:
        return graph.constant(
            [batch, *image, channels] if layout == "channels_last" else [batch, channels, *image], dtype
        )

    if params["factor"]:
        extent = [for_each_axis(1, 1, params["factor"], np.float32), None]
    else:
        extent = [None, for_each_axis(len(x), x.shape[1], params["size"], np.int64)]
    resized = graph.node(
        "Resize",
        graph.fed(stored(x, layout)) if on_codes else graph.dequantized(*source),
        None,
        *extent,
        mode=mode.removeprefix("bi"),
        coordinate_transformation_mode=params["coordinates"],
        nearest_mode=params["nearest_rule"],
    )
    if on_codes:
        call.using(f"Resize, {mode}, {layout.replace('contiguous', 'channels_first').replace('_', '-')} kernel")
    else:
        call.using(f"DequantizeLinear, Resize, {mode}, then QuantizeLinear", native=False)
        resized = graph.quantized(resized, y.scale, y.zero_point, y.dtype)
    return {"y": restored(run(call, graph, resized, ["Resize"]), layout)}
