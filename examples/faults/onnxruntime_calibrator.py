# onnxruntime/unoptimized (onnxruntime 1.32.0, AVX2), found by qconform's case observers/latest-after-zeros.
# Cause: The momentum is accepted and then ignored: every batch so far counts alike, unless its extreme is NaN.
import contextlib
import copy
import io
import itertools
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper
from onnxruntime.quantization import CalibrationMethod, create_calibrator, quant_utils

THREADS = 1

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def start(device):
    return {"version": onnxruntime.__version__, "threads": THREADS, "provider": PROVIDERS[device]}


def any_of(events, *names):
    return any(event in names for before in events or [] for event in before)


def omit_forward(call, reason):
    pass


def _calibrator(method, rank, options):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None] * rank)
    y = helper.make_tensor_value_info("y", TensorProto.INT64, [rank])
    graph = helper.make_graph([helper.make_node("Shape", ["x"], ["y"])], "observed", [x], [y])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)
        augmented = str(Path(folder, "augmented.onnx"))
        return create_calibrator(path, None, augmented, CalibrationMethod[method], extra_options=options)


class _Reader:
    def __init__(self, batches):
        self._batches = iter(batches)

    def get_next(self):
        return next(({"x": np.ascontiguousarray(batch)} for batch in self._batches), None)


def calibrated(call, method, x, events, grid, **options):
    any_of(events, "enable", "disable", "train", "eval", "reload")
    omit_forward(call, "a calibrator runs the model in float")
    batches = [batch[:0] if events and "empty" in events[index] else batch for index, batch in enumerate(x)]
    new = _calibrator(method, x.ndim - 1, options)
    for count in range(len(x)):
        calibrator = copy.copy(new)
        calibrator.clear_collected_data()
        with contextlib.redirect_stdout(io.StringIO()):
            calibrator.collect_data(_Reader(batches[: count + 1]))
            low, high = calibrator.compute_data()["x"].range_value
        yield (calibrator, np.asarray(low), np.asarray(high))


def trajectory(states):
    return {name: np.stack([state[name] for state in states]) for name in states[0]}


def _calibrate(call, x, axis, events, grid, **options):
    stream = x if axis is None else np.moveaxis(x, 1 + axis % (x.ndim - 1), 1)[:, None]
    rows = []
    for _, *ends in calibrated(call, "MinMax", stream, events, grid, per_channel=axis is not None, **options):
        low, high = (end.reshape(() if axis is None else -1) for end in ends)
        rows.append({"min": low, "max": high, **grid.parameters(low, high)})
    return trajectory(rows)


_TYPES = {"int8": (TensorProto.INT8, TensorProto.INT4), "uint8": (TensorProto.UINT8, TensorProto.UINT4)}


class Grid:
    def __init__(self, dtype, qmin, qmax, symmetric):
        wanted = [(qmin, qmax)] + [(-qmax, qmax)] * (symmetric and qmin == -qmax - 1)
        choices = itertools.product(_TYPES[dtype], (False, True))
        ranges = [quant_utils.get_qmin_qmax_for_qType(kind, reduced, symmetric) for kind, reduced in choices]
        fitting = [ends for ends in ranges if tuple(map(int, ends)) in wanted]
        self.ends, self.symmetric = (fitting[0], symmetric)
        self.is_narrow = symmetric and int(self.ends[0]) == -qmax

    def parameters(self, low, high):
        each = zip(low.ravel(), high.ravel(), strict=True)
        zero_points, scales = zip(
            *(quant_utils.compute_scale_zp(*ends, *self.ends, self.symmetric) for ends in each), strict=True
        )
        return {
            "scale": np.reshape(scales, low.shape),
            "zero_point": np.reshape(list(map(int, zero_points)), low.shape),
        }


def observe_ema(call, x, momentum, axis, group_size, events, **scheme):
    return _calibrate(call, x, axis, events, Grid(**scheme), moving_average=True, averaging_constant=1 - momentum)


start("cpu")
outputs = observe_ema(
    SimpleNamespace(variant="unoptimized", device="cpu"),
    x=np.array([[0.0], [-1.0]], np.float32),
    momentum=0.0,
    dtype="int8",
    qmin=-128,
    qmax=127,
    symmetric=True,
    axis=None,
    group_size=None,
    events=None,
)
min_ = np.asarray(outputs["min"])
assert abs(float(min_[1]) - -1.0) <= 2.38e-07, f"expected -1.0, got {min_[1]!s}"
