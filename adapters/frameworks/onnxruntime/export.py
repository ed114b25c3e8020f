"""Loading what another framework exported, in a process of its own."""

from __future__ import annotations

import onnxruntime

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.frameworks.onnxruntime import device_of


def load(call: Call, x: Array, path: str, optimized: bool) -> Outputs:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    call.ran_on(device_of(session))
    return {"y": session.run(None, {session.get_inputs()[0].name: x})[0]}
