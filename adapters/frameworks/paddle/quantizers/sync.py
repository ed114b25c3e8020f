"""The layers with `reduce_type="max"`, on ranks that talk over gloo."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import paddle
from paddle.base import core

from qconform.adapters.api import Array, Call, Outputs, Unavailable, supported_if
from qconform.adapters.drivers.ranks import LOOPBACK, PATIENCE_SECONDS, Ranks
from qconform.adapters.drivers.streams import Events, by_rank, follow
from qconform.adapters.frameworks.paddle.quantizers.meeting import Meeting
from qconform.adapters.frameworks.paddle.quantizers.observers import averaging_layer, observer_bits

_groups: dict[int, Ranks] = {}


def observe_sync(call: Call, x: Array, momentum: float | None, events: Events, **scheme: Any) -> Outputs:
    count, bits = x.shape[1], observer_bits(events, **scheme)
    supported_if(momentum is not None, "none of its running maxima can reduce over ranks")
    supported_if(count > 1, "its layers can reduce only in a group of two ranks or more")
    supported_if(call.device == "cpu", "its gloo backend carries CPU tensors only")
    averaging_layer(call, (), momentum or 0, None, bits, reduce_type="max")  # names the API
    if count not in _groups or not _groups[count].alive:
        _groups[count] = Ranks(call, "paddle", count)
        _groups[count].run(call, "join", {}, count=count, port=Meeting().server_address[1])
    return by_rank(_groups[count].run(call, "observe_rank", {"x": x}, momentum=momentum, bits=bits, events=events))


def join(call: Call, rank: int, count: int, port: int) -> Outputs:
    if not hasattr(core, "create_or_get_global_tcp_store"):
        raise Unavailable("this version's store cannot be held to the loopback interface")
    store = core.TCPStore(LOOPBACK, port, False, count, PATIENCE_SECONDS)
    core.create_or_get_global_tcp_store = lambda: store  # or rank 0 would listen on every interface
    address = f"{LOOPBACK}:{port}"
    os.environ.update(
        PADDLE_DISTRI_BACKEND="gloo",
        PADDLE_TRAINER_ID=str(rank),
        PADDLE_TRAINERS_NUM=str(count),
        PADDLE_CURRENT_ENDPOINT=address,
        PADDLE_TRAINER_ENDPOINTS=",".join([address] * count),
        MASTER_ADDR=LOOPBACK,
        MASTER_PORT=str(port),
    )
    paddle.distributed.init_parallel_env()
    # Ranks that cannot reach each other must not be taken for layers that fail to reduce.
    highest = paddle.to_tensor(np.array([rank], np.float32))
    paddle.distributed.all_reduce(highest, op=paddle.distributed.ReduceOp.MAX)
    if highest.item() != count - 1:
        raise RuntimeError(f"all_reduce over {count} ranks gave {highest.item()} as the highest rank")
    return {}


def observe_rank(call: Call, x: Array, rank: int, momentum: float, bits: int, events: Events) -> Outputs:
    return follow(averaging_layer(call, (), momentum, None, bits, reduce_type="max"), x[:, rank], events)
