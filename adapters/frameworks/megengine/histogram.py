from __future__ import annotations

import numpy as np
from megengine import quantization
from megengine.core.tensor.dtype import _builtin_quant_dtypes

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.drivers.streams import Events, follow
from qconform.adapters.frameworks.megengine import code_type, get
from qconform.adapters.frameworks.megengine.observers import Observer, quant_mode


def observe_histogram(
    call: Call,
    x: Array,
    method: str,
    dtype: str,
    qmin: int,
    qmax: int,
    symmetric: bool,
    bins: int,
    percentile: float,
    events: Events,
) -> Outputs:
    supported_if(method == "l2", "its histogram observer searches for the least squared error only")
    supported_if(call.device == "cpu", "its histogram observer counts and searches in NumPy, on the CPU")
    mode, name = quant_mode(qmin, symmetric), code_type(dtype, qmin, qmax).name
    supported_if(name in _builtin_quant_dtypes, "its histogram observer takes the built-in types only")
    call.using("megengine.quantization.HistogramObserver")
    return follow(_Histogram(call, lambda: quantization.HistogramObserver(bins, mode=mode, dtype=name)), x, events)


class _Histogram(Observer):
    def observe(self, batch: Array) -> Outputs:
        state = super().observe(batch)
        return {**state, "cumulative": np.cumsum(get(self.call, self.stub.act_observer.histogram), dtype=np.float64)}
