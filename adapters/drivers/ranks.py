"""Further workers of the same framework, to be the ranks of a distributed job. They are kept from case to case."""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from qconform.adapters.api import Call, Outputs, Unavailable
from qconform.adapters.drivers.devices import adopt_stages
from qconform.adapters.drivers.subworker import Subworker

LOOPBACK = "127.0.0.1"
#: A rank gives up on the others after this long.
PATIENCE_SECONDS = 100

_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
#: Otherwise these libraries listen on the address of the host's name.
_ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": _INTERFACE, "NCCL_SOCKET_IFNAME": _INTERFACE}


class Ranks:
    """`count` processes that run functions of the adapter's `quantizers.sync` module. Each is given its `rank`."""

    def __init__(self, call: Call, framework: str, count: int) -> None:
        if sys.platform == "win32":
            raise Unavailable("ranks cannot be held to the loopback interface by name on Windows")
        names = (f"rank {rank}" for rank in range(count))
        self._workers = [Subworker(name, framework, framework, call.device, _ON_LOOPBACK) for name in names]
        self._gather()

    @property
    def alive(self) -> bool:
        return all(worker.alive for worker in self._workers)

    def run(self, call: Call, function: str, inputs: Outputs, **params: Any) -> list[Outputs]:
        for rank, worker in enumerate(self._workers):
            worker.ask(call.variant, "quantizers.sync", function, inputs, {"rank": rank, **params})
        replies = self._gather()
        call.omitted.update(replies[0][0]["omitted"])
        for rank, (body, outputs) in enumerate(replies):
            if outputs:
                adopt_stages(call, body["devices"], f"rank {rank}")
        return [outputs for _, outputs in replies]

    def _gather(self) -> list[tuple[dict[str, Any], Outputs]]:
        """Every rank's reply. When one fails all are ended, since the others may be waiting for it."""
        with ThreadPoolExecutor(len(self._workers)) as pool:
            replies = [pool.submit(worker.reply) for worker in self._workers]
            for reply in as_completed(replies):
                if error := reply.exception():
                    self.close()
                    raise error
        return [reply.result() for reply in replies]

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
