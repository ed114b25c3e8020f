# openvino/float32 (openvino 2026.5.1, AVX2), found by qconform's case pooling/padding-is-the-zero-point.
# Cause: Padding that counts toward the mean holds the code 0, and not the zero point, so the border is far too low.
import os

os.environ.update({"CI": "true"})
import numpy as np
import openvino
from onnx import helper, numpy_helper

x = np.array([100, 100, 100, 100], np.uint8).reshape(1, 1, 2, 2)
CORE = openvino.Core()
node = helper.make_node("DequantizeLinear", ["v0", "v1", "v2"], ["v3"], "DequantizeLinear_v3", domain="", axis=None)
node2 = helper.make_node(
    "AveragePool",
    ["v3"],
    ["v4"],
    "AveragePool_v4",
    domain="",
    count_include_pad=1,
    kernel_shape=[3, 3],
    strides=[1, 1],
    pads=[1, 1, 1, 1],
    ceil_mode=0,
)
node3 = helper.make_node("QuantizeLinear", ["v4", "v5", "v6"], ["v7"], "QuantizeLinear_v7", domain="", axis=None)
tensor_value_info = helper.make_tensor_value_info(
    "v0", helper.np_dtype_to_tensor_dtype(np.dtype(np.uint8)), (1, 1, 2, 2)
)
graph = helper.make_graph(
    [node, node2, node3],
    "case",
    [tensor_value_info],
    [helper.make_empty_tensor_value_info("v7")],
    [
        numpy_helper.from_array(np.array(1.0, np.float32), "v1"),
        numpy_helper.from_array(np.array(10, np.uint8), "v2"),
        numpy_helper.from_array(np.array(1.0, np.float32), "v5"),
        numpy_helper.from_array(np.array(10, np.uint8), "v6"),
    ],
)
standard = helper.make_opsetid("", 21)
model = helper.make_model(
    graph,
    opset_imports=[standard, helper.make_opsetid("com.microsoft", 1)],
    ir_version=helper.find_min_ir_version_for([standard]),
)
model2 = CORE.read_model(model.SerializeToString())
ready = CORE.compile_model(
    model2,
    "CPU",
    {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": 1,
        "ENABLE_CPU_PINNING": False,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    },
)
y = ready([x])[0]
assert y[0, 0, 0, 0] == 50, f"expected 50, got {y[0, 0, 0, 0]!s}"
