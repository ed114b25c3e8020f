# onnxruntime/unoptimized (onnxruntime 1.32.0): the moving-average calibrator ignores `averaging_constant` among the
# batches of one call, which is how quantize_static passes them. Every batch then counts alike.
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnxruntime.quantization import CalibrationDataReader, CalibrationMethod, create_calibrator


class Batches(CalibrationDataReader):
    def __init__(self, *values):
        self.feeds = ({"x": np.float32([value])} for value in values)

    def get_next(self):
        return next(self.feeds, None)


x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
with tempfile.TemporaryDirectory() as folder:
    path, augmented = Path(folder, "model.onnx"), str(Path(folder, "augmented.onnx"))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)
    options = {"moving_average": True, "averaging_constant": 0.25}
    calibrator = create_calibrator(path, None, augmented, CalibrationMethod.MinMax, extra_options=options)
    calibrator.collect_data(Batches(4, 8))

# The average starts at 4, and moves a quarter of the way to 8. It does so if each batch gets a call of its own.
highest = calibrator.compute_data()["x"].range_value[1].item()
assert highest == 5, f"expected 5, got {highest}"
