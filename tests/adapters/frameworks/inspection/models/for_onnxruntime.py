"""Write small ONNX models to a folder, quantized by ONNX Runtime's own tool. Runs in that framework's environment."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

RANDOM = np.random.default_rng(0)


class Model:
    def __init__(self):
        self.nodes, self.constants = [], []

    def add(self, op, name, *inputs, **attributes):
        """An input is a tensor's name, an array, or the shape of random weights."""
        names = [x if isinstance(x, str) else f"{name}.{index}" for index, x in enumerate(inputs)]
        for key, x in zip(names, inputs, strict=True):
            if not isinstance(x, str):
                values = RANDOM.normal(0, 0.3, x).astype(np.float32) if isinstance(x, tuple) else x
                self.constants.append(numpy_helper.from_array(np.asarray(values), key))
        self.nodes.append(helper.make_node(op, names, [f"{name}.out"], name, **attributes))
        return f"{name}.out"

    def save(self, path, inputs, rank):
        given = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()]
        output = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, [None] * rank)
        graph = helper.make_graph(self.nodes, "model", given, [output], self.constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)
        return path


def chain(path):
    """Its tensors have as many channels as rows and columns, so a wrong layout would not show in a shape."""
    model, x = Model(), "x"
    for name in ("first", "second", "third"):
        x = model.add("Relu", f"{name}.relu", model.add("Conv", name, x, (8, 8, 3, 3), (8,), pads=[1] * 4))
    return model.save(path, {"x": ["batch", 8, 8, 8]}, 4)


def zoo(path):
    model = Model()
    add = model.add
    x = add("Relu", "relu", add("Conv", "same", "image", (8, 3, 2, 3), (8,), strides=[2, 2], auto_pad="SAME_LOWER"))
    y = add("Conv", "depthwise", x, (8, 1, 3, 3), (8,), group=8, pads=[1] * 4)
    y = add("Clip", "clip", y, np.float32(-0.5), np.float32(1))
    y = add("Conv", "dilated", y, (8, 4, 3, 3), group=2, dilations=[2, 1], pads=[3, 0, 1, 2])
    x = add("Add", "add", add("Mul", "mul", x, add("Sigmoid", "sigmoid", y)), "offset")
    x = add("ConvTranspose", "up", x, (8, 4, 3, 3), (4,), strides=[2, 2], pads=[1] * 4, output_padding=[1, 0])
    mean = add("AveragePool", "mean", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    peak = add("MaxPool", "peak", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    x = add("Concat", "join", mean, peak, add("Sin", "sin", mean), mean, peak, axis=1)
    x = add(
        "Conv", "line", add("Reshape", "rows", x, np.array([1, 20, -1])), (6, 20, 3), (6,), pads=[2, 0], strides=[2]
    )
    x = add("GlobalAveragePool", "global", add("MatMul", "matmul", x, (21, 5)))
    add("Gemm", "gemm", add("Flatten", "flatten", x), (6, 7), (7,))
    return model.save(path, {"image": [1, 3, 13, 12], "offset": [1, 8, 1, 1]}, 2)


def perceptron(path):
    model = Model()
    x = model.add("LSTM", "lstm", "x", (1, 32, 16), (1, 32, 8), (1, 64), hidden_size=8)
    x = model.add("Squeeze", "squeeze", x, np.array([1]))
    x = model.add("Relu", "relu", model.add("Add", "bias", model.add("MatMul", "hidden", x, (8, 12)), (12,)))
    model.add("Add", "add", model.add("MatMul", "left", x, (12, 4)), model.add("MatMul", "right", x, (12, 4)))
    return model.save(path, {"x": [2, 3, 16]}, 3)


class Normal(quantization.CalibrationDataReader):
    def __init__(self, **shapes):
        self.feeds = ({name: RANDOM.normal(size=size).astype("f") for name, size in shapes.items()} for _ in range(8))

    def get_next(self):
        return next(self.feeds, None)


def main(folder):
    """Weights of 7 bits cannot saturate, so every CPU computes alike."""
    options = {"per_channel": True, "reduce_range": True, "activation_type": QuantType.QUInt8}
    quantization.quantize_static(
        chain(folder / "chain-float.onnx"), folder / "chain.onnx", Normal(x=(4, 8, 8, 8)), **options
    )
    source = zoo(folder / "zoo-float.onnx")
    for name, changes in {
        "qdq": {"extra_options": {"QDQKeepRemovableActivations": True}},
        "signed": {"activation_type": QuantType.QInt8, "per_channel": False},
        "operators": {"quant_format": QuantFormat.QOperator},
    }.items():
        data = Normal(image=(1, 3, 13, 12), offset=(1, 8, 1, 1))
        quantization.quantize_static(source, folder / f"zoo-{name}.onnx", data, **options | changes)
    quantization.quantize_dynamic(perceptron(folder / "dynamic-float.onnx"), folder / "dynamic.onnx", reduce_range=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
