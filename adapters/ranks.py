"""Further workers of the same framework, to be the ranks of a distributed job.

They stay in this worker's process group, so they end with it, and they are kept from case to case.
"""

from __future__ import annotations

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import IO, Any, cast

from qconform.adapters import protocol
from qconform.adapters.api import Call, Outputs, Unavailable, Unsupported

LOOPBACK = "127.0.0.1"
#: A rank gives up on the others after this long.
PATIENCE_SECONDS = 100

_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
#: Otherwise these libraries listen on the address of the host's name.
_ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": _INTERFACE, "NCCL_SOCKET_IFNAME": _INTERFACE}


class Ranks:
    """`count` processes that run functions of the adapter's `sync` module. Each is given its `rank`."""

    def __init__(self, call: Call, adapter_file: str, module: str, count: int) -> None:
        if sys.platform == "win32":
            raise Unavailable("ranks cannot be held to the loopback interface by name on Windows")
        boot, folder = Path(__file__).with_name("boot.py"), Path(adapter_file).parent
        command = [sys.executable, str(boot), str(folder), module, call.device, ""]
        self._processes = [
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | _ON_LOOPBACK)
            for _ in range(count)
        ]
        self._gather()

    @property
    def alive(self) -> bool:
        return all(process.poll() is None for process in self._processes)

    def run(self, call: Call, function: str, inputs: Outputs, **params: Any) -> list[Outputs]:
        for rank, process in enumerate(self._processes):
            request = {"variant": call.variant, "topic": "sync", "op": function, "params": {"rank": rank, **params}}
            protocol.send(cast(IO[bytes], process.stdin), protocol.encode(request, inputs))
        replies = self._gather()
        call.omitted.update(replies[0][0]["omitted"])
        return [outputs for _, outputs in replies]

    def _gather(self) -> list[tuple[dict[str, Any], Outputs]]:
        """Every rank's reply. When one fails all are ended, since the others may be waiting for it."""
        with ThreadPoolExecutor(len(self._processes)) as pool:
            replies = [pool.submit(self._reply, rank) for rank in range(len(self._processes))]
            for reply in as_completed(replies):
                if error := reply.exception():
                    self.close()
                    raise error
        return [reply.result() for reply in replies]

    def _reply(self, rank: int) -> tuple[dict[str, Any], Outputs]:
        body: dict[str, Any] = {"status": "running"}
        while body["status"] == "running":
            try:
                body, outputs = protocol.receive(cast(IO[bytes], self._processes[rank].stdout))
            except EOFError:
                raise RuntimeError(f"rank {rank} died with status {self._processes[rank].wait()}") from None
        if body["status"] == "error":
            raise RuntimeError(f"rank {rank}: {body['message']}")
        if body["status"] != "ok":
            raise (Unsupported if body["status"] == "unsupported" else Unavailable)(body["message"])
        return body, outputs

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()
