from __future__ import annotations

from typing import Any

import numpy as np
from paddle.quantization import HistQuantizer, KLQuantizer

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.drivers.streams import Events, follow, omit_forward
from qconform.adapters.frameworks.paddle.quantizers.observers import (
    PASSES_THROUGH,
    Sampler,
    grid_of_threshold,
    observer_bits,
)


def observe_histogram(
    call: Call, x: Array, method: str, bins: int, percentile: float, events: Events, **scheme: Any
) -> Outputs:
    supported_if(method != "l2", "its histogram quantizers choose by percentile or by divergence")
    supported_if(call.device == "cpu", "its histogram quantizers count and search in NumPy, on the CPU")
    bits = observer_bits(events, **scheme)
    if method == "kl":
        quantizer = KLQuantizer(bits, bins)
    else:
        supported_if(percentile < 100, "its percentile must be below 100")
        quantizer = HistQuantizer(bits, bins, hist_percent=percentile / 100)
    omit_forward(call, PASSES_THROUGH)
    return follow(_Histogram(call, quantizer, events), x, events)


class _Histogram(Sampler):
    def observe(self, batch: Array) -> Outputs:
        threshold, counts = self.sample(batch), self.quantizer.hists[0]
        return {
            "min": np.zeros(()),
            "max": np.asarray(self.quantizer.abs_max_vals[0], np.float32),
            # It makes no histogram until it has seen something other than 0.
            "cumulative": np.zeros(self.quantizer.bins) if counts is None else np.cumsum(counts, dtype=np.float64),
            **grid_of_threshold(threshold, self.quantizer.quant_bits),
        }
