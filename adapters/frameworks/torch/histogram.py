from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.drivers.streams import Events, follow
from qconform.adapters.frameworks.torch import get
from qconform.adapters.frameworks.torch.observers import Observer, library, observer_settings


def observe_histogram(
    call: Call, x: Array, method: str, bins: int, percentile: float, events: Events, **scheme: Any
) -> Outputs:
    supported_if(method == "l2", "its histogram observer searches for the least squared error only")
    package, settings = library(call), observer_settings(call, **scheme)
    call.using(f"{package.__name__}.FakeQuantize(HistogramObserver)")
    subject = _Histogram(call, lambda: package.FakeQuantize(package.HistogramObserver, bins=bins, **settings))
    return follow(subject, x, events)


class _Histogram(Observer):
    def state(self) -> Outputs:
        counts = get(self.call, self.module.activation_post_process.histogram)
        return {**super().state(), "cumulative": np.cumsum(counts, dtype=np.float64)}
