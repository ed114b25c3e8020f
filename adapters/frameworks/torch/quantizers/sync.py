"""Observers under DistributedDataParallel, over gloo, which also carries CUDA tensors."""

from __future__ import annotations

import datetime
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed

from qconform.adapters.api import Array, Call, Outputs, Unavailable, supported_if
from qconform.adapters.drivers.ranks import PATIENCE_SECONDS, Ranks
from qconform.adapters.drivers.streams import Events, Subject, by_rank, follow
from qconform.adapters.frameworks.torch import put
from qconform.adapters.frameworks.torch.quantizers.observers import Observer, range_observer

_groups: dict[int, Ranks] = {}


def observe_sync(call: Call, x: Array, momentum: float | None, events: Events, **scheme: Any) -> Outputs:
    count = x.shape[1]
    supported_if(count > 1, "it has no separate observer for ranks, so one rank is the plain observer")
    supported_if(momentum is not None or call.variant != "fused", "the fused op keeps a moving average")
    if not torch.distributed.is_available():
        raise Unavailable("this build of torch has no distributed package")
    module = range_observer(call, 1, momentum, None, **scheme).module
    call.using(f"DistributedDataParallel({type(module).__name__}({type(module.activation_post_process).__name__}))")
    if count not in _groups or not _groups[count].alive:
        _groups[count] = Ranks(call, "torch", count)
        with tempfile.TemporaryDirectory() as folder:
            _groups[count].run(call, "join", {}, count=count, meeting=(Path(folder) / "meeting").as_uri())
    return by_rank(_groups[count].run(call, "observe_rank", {"x": x}, momentum=momentum, events=events, **scheme))


def join(call: Call, rank: int, count: int, meeting: str) -> Outputs:
    """The ranks meet in a file, because the TCP store listens on every interface."""
    patience = datetime.timedelta(seconds=PATIENCE_SECONDS)
    torch.distributed.init_process_group("gloo", meeting, patience, count, rank)
    torch.distributed.barrier()
    return {}


def observe_rank(call: Call, x: Array, rank: int, events: Events, **settings: Any) -> Outputs:
    return follow(_Replica(range_observer(call, 1, axis=None, **settings)), x[:, rank], events)


class _Replica(Subject):
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._wrap()

    def _wrap(self) -> None:
        # The wrapper refuses a model with nothing to train.
        model = torch.nn.Sequential(self._observer.module, torch.nn.PReLU()).to(self._observer.call.device)
        self._model = torch.nn.parallel.DistributedDataParallel(model)

    def observe(self, batch: Array) -> Outputs:
        self._model(put(self._observer.call, batch.ravel())).sum().backward()
        return self._observer.state()

    def enable(self, on: bool) -> None:
        self._observer.enable(on)

    def train(self, on: bool) -> None:
        self._model.train(on)

    def reload(self) -> None:
        self._observer.reload()
        self._wrap()
