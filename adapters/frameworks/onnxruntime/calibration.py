"""The calibrators of `quantize_static`. It hands one all its batches in one call, so each state comes from a new one
that is given the batches so far."""

from __future__ import annotations

import contextlib
import copy
import io
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnxruntime.quantization import CalibrationMethod, create_calibrator, quant_utils

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.drivers.streams import Events, any_of, omit_forward

_TYPES = {"int8": (TensorProto.INT8, TensorProto.INT4), "uint8": (TensorProto.UINT8, TensorProto.UINT4)}


class Grid:
    """The range of codes that the quantizer chooses for the case's type."""

    def __init__(self, dtype: str, qmin: int, qmax: int, symmetric: bool) -> None:
        # A symmetric grid needs no code below -qmax, and the quantizer leaves it out.
        wanted = [(qmin, qmax)] + [(-qmax, qmax)] * (symmetric and qmin == -qmax - 1)
        choices = itertools.product(_TYPES[dtype], (False, True))
        ranges = [quant_utils.get_qmin_qmax_for_qType(kind, reduced, symmetric) for kind, reduced in choices]
        fitting = [ends for ends in ranges if tuple(map(int, ends)) in wanted]
        supported_if(bool(fitting), "its quantizer has a whole and a reduced range for each type, and no other")
        self.ends, self.symmetric = fitting[0], symmetric
        self.is_narrow = symmetric and int(self.ends[0]) == -qmax

    def parameters(self, low: Array, high: Array) -> Outputs:
        each = zip(low.ravel(), high.ravel(), strict=True)
        zero_points, scales = zip(
            *(quant_utils.compute_scale_zp(*ends, *self.ends, self.symmetric) for ends in each), strict=True
        )
        return {
            "scale": np.reshape(scales, low.shape),
            "zero_point": np.reshape(list(map(int, zero_points)), low.shape),
        }


class _Reader:
    def __init__(self, batches: Sequence[Array]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> dict[str, Array] | None:
        return next(({"x": np.ascontiguousarray(batch)} for batch in self._batches), None)


def calibrated(
    call: Call, method: str, x: Array, events: Events, grid: Grid, **options: Any
) -> Iterator[tuple[Any, Array, Array]]:
    """After each batch: the calibrator, and the two ends of the range that it chose."""
    supported_if(call.variant == "unoptimized", "calibrators turn optimizations off: see onnxruntime/unoptimized")
    supported_if(call.device == "cpu", "its calibrators choose a range in NumPy, on the CPU")
    stateful = any_of(events, "enable", "disable", "train", "eval", "reload")
    supported_if(not stateful, "its calibrators have no switch, no modes and no checkpoint")
    call.using(f"onnxruntime.quantization's {method} calibrator" + ", narrow range" * grid.is_narrow)
    call.ran_on("cpu")
    omit_forward(call, "a calibrator runs the model in float")
    batches = [batch[:0] if events and "empty" in events[index] else batch for index, batch in enumerate(x)]
    new = _calibrator(method, x.ndim - 1, options)
    for count in range(len(x)):
        calibrator = copy.copy(new)
        calibrator.clear_collected_data()
        with contextlib.redirect_stdout(io.StringIO()):
            calibrator.collect_data(_Reader(batches[: count + 1]))
            low, high = calibrator.compute_data()["x"].range_value
        yield calibrator, np.asarray(low), np.asarray(high)


def _calibrator(method: str, rank: int, options: dict[str, Any]) -> Any:
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None] * rank)
    y = helper.make_tensor_value_info("y", TensorProto.INT64, [rank])
    graph = helper.make_graph([helper.make_node("Shape", ["x"], ["y"])], "observed", [x], [y])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)
        augmented = str(Path(folder, "augmented.onnx"))
        return create_calibrator(path, None, augmented, CalibrationMethod[method], extra_options=options)
