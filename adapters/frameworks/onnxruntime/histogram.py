from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if, trajectory
from qconform.adapters.drivers.streams import Events
from qconform.adapters.frameworks.onnxruntime.calibration import Grid, calibrated


def observe_histogram(
    call: Call, x: Array, method: str, bins: int, percentile: float, events: Events, **scheme: Any
) -> Outputs:
    supported_if(method != "l2", "its calibrators choose by percentile or by divergence")
    grid, is_signed = Grid(**scheme), method == "kl"
    if is_signed:  # it counts signed values, so the same bins and levels are there twice
        levels = scheme["qmax"] - scheme["qmin"] + 1
        states = calibrated(call, "Entropy", x, events, grid, num_bins=2 * bins, num_quantized_bins=levels + levels % 2)
    else:
        states = calibrated(call, "Percentile", x, events, grid, num_bins=bins, percentile=percentile)
    rows = []
    for calibrator, low, high in states:
        counts, edges, *_ = calibrator.collector.get_histogram_dict()["x"]
        if is_signed:
            counts, edges = counts[bins:] + counts[bins - 1 :: -1], np.array([0, edges[-1]])
        histogram = {"min": edges[0], "max": edges[-1], "cumulative": np.cumsum(counts, dtype=np.float64)}
        rows.append(histogram | grid.parameters(low, high))
    return trajectory(rows)
