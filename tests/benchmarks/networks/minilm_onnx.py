"""Quantize the pretrained MiniLM with ONNX Runtime's tools, in four ways: `FOLDER`."""

import logging
import sys
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer


class Sentences(CalibrationDataReader):
    def __init__(self, folder):
        self.feeds = (dict(np.load(path)) for path in sorted((folder / "sentences").iterdir()))

    def get_next(self):
        return next(self.feeds, None)


def main(folder):
    logging.disable(logging.WARNING)
    source = folder / "minilm.onnx"
    quantize_dynamic(source, folder / "minilm-dynamic.onnx")
    quantize_static(source, folder / "minilm-static.onnx", Sentences(folder))
    products = {"op_types_to_quantize": ["MatMul"], "activation_type": QuantType.QUInt8, "per_channel": True}
    operators = folder / "minilm-operators.onnx"
    quantize_static(source, operators, Sentences(folder), quant_format=QuantFormat.QOperator, **products)
    recent = onnx.version_converter.convert_version(onnx.load(source), 21)  # the first opset with 4-bit types
    quantizer = MatMulNBitsQuantizer(recent, block_size=32, op_types_to_quantize=("MatMul", "Gather"))
    quantizer.process()
    onnx.save(quantizer.model.model, folder / "minilm-4bit.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
