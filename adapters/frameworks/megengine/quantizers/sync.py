"""The Sync observers. Several ranks need a GPU each, because MegEngine has no collectives on the CPU."""

from __future__ import annotations

from typing import Any

import megengine
from megengine import distributed
from megengine.distributed import server

from qconform.adapters.api import Array, Call, Outputs, Unavailable
from qconform.adapters.drivers.devices import adopt_stages
from qconform.adapters.drivers.ranks import LOOPBACK, Ranks
from qconform.adapters.drivers.streams import Events, by_rank, follow
from qconform.adapters.frameworks.megengine.quantizers.observers import Observer, observer_maker

_launchers: list[Ranks] = []


def observe_sync(call: Call, x: Array, momentum: float | None, events: Events, **scheme: Any) -> Outputs:
    settings = {"name": "SyncMinMaxObserver", **scheme}
    if momentum is not None:
        settings |= {"name": "SyncExponentialMovingAverageObserver", "momentum": momentum}
    make, count = observer_maker(call, **settings), x.shape[1]
    if count == 1:
        return by_rank([follow(Observer(call, make), x[:, 0], events)])
    if call.device != "cuda" or megengine.get_device_count("gpu") < count:
        raise Unavailable(f"{count} ranks of MegEngine need --device cuda and {count} GPUs")
    # The launcher forks, which fails in a process that has computed anything.
    if not _launchers or not _launchers[0].alive:
        _launchers[:] = [Ranks(Call(call.variant, "cpu"), "megengine", 1)]
    return _launchers[0].run(call, "launch", {"x": x}, events=events, **settings)[0]


def launch(call: Call, x: Array, rank: int, events: Events, **settings: Any) -> Outputs:
    def one_rank() -> tuple[Outputs, dict[str, str]]:
        own = Call(call.variant, "cuda")
        return follow(Observer(own, observer_maker(own, **settings)), x[:, distributed.get_rank()], events), own.devices

    if not hasattr(server, "_start_server"):
        raise Unavailable("this version's launcher cannot be held to the loopback interface")
    server._start_server = _serve_on_loopback
    answers = distributed.launcher(one_rank, n_gpus=x.shape[1], master_ip=LOOPBACK, device_type="gpu")()
    for index, (_, devices) in enumerate(answers):
        adopt_stages(call, devices, f"rank {index}")
    return by_rank([outputs for outputs, _ in answers])


def _serve_on_loopback(port: int, ports: Any) -> None:
    """Stands in for the launcher's start of its two servers, which listen on every interface."""
    try:
        message_port = server.create_mm_server(LOOPBACK, 0)
        meeting = server.ThreadXMLRPCServer((LOOPBACK, port), logRequests=False, allow_none=True)
    except Exception as error:
        ports.put(error)
        return
    meeting.register_instance(server.Methods(message_port))
    ports.put((meeting.server_address[1], message_port))
    meeting.serve_forever()
