"""A further worker, started by this one. It stays in this worker's process group, so it ends with it."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import IO, Any, cast

from qconform.adapters.api import Array, Call, NotYet, Outputs, Unavailable, Unsupported
from qconform.adapters.drivers.devices import adopt_stages, close_stage
from qconform.adapters.worker import protocol
from qconform.adapters.worker.folders import BOOT, FRAMEWORKS


class Subworker:
    """Serves a built-in adapter, whose framework is imported as `module`. Its first reply is its greeting."""

    def __init__(self, name: str, adapter: str, module: str, device: str, variables: Mapping[str, str] = {}) -> None:
        self._name = name
        command = [sys.executable, str(BOOT), str(FRAMEWORKS / adapter), module, device, ""]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={**os.environ, **variables}
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, variant: str, topic: str, function: str, inputs: Outputs, params: dict[str, Any]) -> None:
        request = {"variant": variant, "topic": topic, "op": function, "params": params}
        protocol.send(cast(IO[bytes], self._process.stdin), protocol.encode(request, inputs))

    def reply(self) -> tuple[dict[str, Any], Outputs]:
        body: dict[str, Any] = {"status": "running"}
        while body["status"] == "running":
            try:
                body, outputs = protocol.receive(cast(IO[bytes], self._process.stdout))
            except EOFError:
                raise RuntimeError(f"{self._name} died with status {self._process.wait()}") from None
        if body["status"] == "error":
            raise RuntimeError(f"{self._name}: {body['message']}")
        if body["status"] == "unsupported":
            raise (NotYet if body["not_yet"] else Unsupported)(body["message"])
        if body["status"] != "ok":
            raise Unavailable(body["message"])
        return body, outputs

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def load_afresh(call: Call, loader: str, module: str, x: Array, **params: Any) -> Outputs:
    """Call `load` of a module such as `litert.export`, in a process that has never seen the model."""
    adapter, _, topic = loader.partition(".")
    close_stage(call, "before")
    worker = Subworker("the process that loads the model", adapter, module, call.device)
    try:
        worker.reply()
        worker.ask(call.variant, topic, "load", {"x": x}, params)
        body, outputs = worker.reply()
        adopt_stages(call, body["devices"], "loaded")
        return outputs
    finally:
        worker.close()
