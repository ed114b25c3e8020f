"""Write timm's pretrained ResNet-18 as ONNX, and quantize it with ONNX Runtime's tool: `WEIGHTS.npz FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

PER_CHANNEL = {"activation_type": QuantType.QUInt8, "per_channel": True}
SETTINGS = {
    "defaults": {},
    "qdq": PER_CHANNEL,
    "operators": {**PER_CHANNEL, "quant_format": QuantFormat.QOperator},
    # Without ONNX Runtime's own operators, which onnx.reference does not have.
    "standard": {**PER_CHANNEL, "quant_format": QuantFormat.QOperator, "op_types_to_quantize": ["Conv"]},
    "fixed": {
        **PER_CHANNEL,
        "weight_type": QuantType.QUInt8,
        "extra_options": {"WeightSymmetric": True, "MinimumRealRange": 1e-4},
    },
}


def float_model(weights):
    """Each batch norm is folded into its convolution, as an export for inference does."""
    nodes, constants = [], []

    def node(op, name, *inputs, **attributes):
        names = [x if isinstance(x, str) else f"{name}.{('', 'weight', 'bias')[at]}" for at, x in enumerate(inputs)]
        stored = [(x, key) for x, key in zip(inputs, names, strict=True) if not isinstance(x, str)]
        constants.extend(numpy_helper.from_array(x, key) for x, key in stored)
        nodes.append(helper.make_node(op, names, [f"{name}.out"], name, **attributes))
        return f"{name}.out"

    def conv(x, name, norm, stride):
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + np.float32(1e-5))
        w = weights[f"{name}.weight"] * gain[:, None, None, None]
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
        return node("Conv", name, x, w, bias, strides=[stride] * 2, pads=[w.shape[2] // 2] * 4)

    x = node("Relu", "act1", conv("image", "conv1", "bn1", 2))
    x = node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = node("Relu", f"{block}.act1", conv(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = conv(y, f"{block}.conv2", f"{block}.bn2", 1)
        shortcut = x if stride == 1 else conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = node("Relu", f"{block}.act2", node("Add", f"{block}.add", y, shortcut))
    x = node("Flatten", "flatten", node("GlobalAveragePool", "global_pool", x))
    logits = node("Gemm", "fc", x, weights["fc.weight"], weights["fc.bias"], transB=1)
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])
    output = helper.make_tensor_value_info(logits, TensorProto.FLOAT, ["batch", 1000])
    graph = helper.make_graph(nodes, "resnet18", [image], [output], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


class Photos(CalibrationDataReader):
    def __init__(self, folder):
        self.feeds = ({"image": image[None]} for image in np.load(folder / "photos.npy"))

    def get_next(self):
        return next(self.feeds, None)


def main(weights, folder):
    onnx.save(float_model(dict(np.load(weights))), folder / "resnet18.onnx")
    for name, settings in SETTINGS.items():
        quantize_static(folder / "resnet18.onnx", folder / f"resnet18-{name}.onnx", Photos(folder), **settings)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
