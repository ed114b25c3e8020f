"""The loop that serves one framework: read a case, call the adapter, write the outputs."""

from __future__ import annotations

import ctypes
import faulthandler
import importlib
import importlib.util
import platform
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np

from qconform.adapters import protocol
from qconform.adapters.api import Call, Outputs, Unavailable, Unsupported, needs

_PR_SET_PDEATHSIG = 1


def serve(requests: IO[bytes], replies: IO[bytes], folder: str, module: str, device: str) -> None:
    """Serve the adapter in `folder`, for the framework whose import name is `module`, until input ends."""
    faulthandler.enable()
    if sys.platform == "linux":  # end with the controller, even in the middle of a hang
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    def announce(api: str, native: bool) -> None:
        protocol.send(replies, protocol.encode({"status": "running", "api": api, "native": native}, {}))

    try:
        needs(module)
        adapter = _load(Path(folder))
        facts = {"python": platform.python_version(), "numpy": np.__version__, **adapter.start(device)}
    except Exception as error:
        protocol.send(replies, protocol.encode(_failure(error), {}))
        return
    protocol.send(replies, protocol.encode({"status": "ok", "facts": facts}, {}))

    while True:
        try:
            request, inputs = protocol.receive(requests)
        except EOFError:
            return
        call = Call(request["variant"], device, announce)
        protocol.send(replies, _answer(adapter, call, request, inputs))


def _load(folder: Path) -> ModuleType:
    name = f"qconform.adapters.{folder.name}"
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    if spec is None or spec.loader is None:
        raise ImportError(f"{folder} is not an adapter")
    adapter = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(adapter)
    return adapter


def _function(adapter: ModuleType, topic: str, op: str) -> Callable[..., Outputs]:
    """Find an op in the adapter's module for its topic, which is imported on first use."""
    name = f"{adapter.__name__}.{topic}"
    function: Callable[..., Outputs] | None = None
    if name in sys.modules or importlib.util.find_spec(name):
        function = getattr(importlib.import_module(name), op, None)
    if function is None:
        raise Unavailable(f"the adapter has no {op}")
    return function


def _answer(adapter: ModuleType, call: Call, request: dict[str, Any], inputs: Outputs) -> list[bytes]:
    started = time.perf_counter()
    try:
        function = _function(adapter, request["topic"], request["op"])
        started = time.perf_counter()
        outputs = {name: np.asarray(y) for name, y in function(call, **inputs, **request["params"]).items()}
        body = {"status": "ok", "omitted": call.omitted, "seconds": time.perf_counter() - started}
        return protocol.encode(body, outputs)
    except Exception as error:
        return protocol.encode({**_failure(error), "seconds": time.perf_counter() - started}, {})


def _failure(error: Exception) -> dict[str, Any]:
    if isinstance(error, Unsupported):
        return {"status": "unsupported", "message": str(error)}
    if isinstance(error, Unavailable):
        return {"status": "not_run", "message": str(error)}
    sys.stdout.flush()
    traceback.print_exc()
    sys.stderr.flush()
    sys.stderr.buffer.write(protocol.END_OF_LOG)
    sys.stderr.buffer.flush()
    chain = [error, error.__cause__] if error.__cause__ else [error]
    message = "\ncaused by ".join(f"{type(link).__name__}: {link}".strip()[:1000] for link in chain)
    return {"status": "error", "message": message}
