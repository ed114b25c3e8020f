"""How the usual quantizer of each format leaves a layer in float."""

import json
from collections.abc import Sequence

from qconform.adapters.inspection.records import UNNAMED, Node
from qconform.inspection.model import ONNX, PT2, TFLITE, TORCHSCRIPT, Format


def in_float_by(kind: Format, originals: Sequence[Node]) -> str:
    """`originals` are the layers in the float model, whose names the tools go by."""
    names = json.dumps([original.name for original in originals], ensure_ascii=False)
    if not originals:
        return ""
    if kind == ONNX:
        unnamed = ", once that node has this name" * any(original.note == UNNAMED for original in originals)
        return f"give ONNX Runtime's quantizer nodes_to_exclude={names}{unnamed}"
    if kind == TFLITE:
        return f"convert with tf.lite.experimental.QuantizationDebugger and denylisted_nodes={names}"
    if kind == PT2:
        return f"give the modules {names} no config in your quantizer: set_module_name_qconfig(name, None)"
    if kind == TORCHSCRIPT:
        return (
            f"give the modules {names} no qconfig: QConfigMapping.set_module_name(name, None), or in eager mode "
            "qconfig = None between a DeQuantStub and a QuantStub"
        )
    return ""
