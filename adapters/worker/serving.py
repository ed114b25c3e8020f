"""The loop that serves one framework: read a case, call the adapter, write the outputs."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import importlib.util
import platform
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np

from qconform.adapters.api import Call, NotYet, Outputs, Unavailable, Unsupported, needs
from qconform.adapters.worker import protocol
from qconform.adapters.worker.folders import FRAMEWORKS
from qconform.adapters.worker.loaded import Loaded, code_digest, packages_digest
from qconform.adapters.worker.tracing import trace_lines

Wrapper = Callable[[Callable[..., Outputs]], Callable[..., Outputs]]


def serve(
    requests: IO[bytes],
    replies: IO[bytes],
    path: str,
    module: str,
    device: str,
    trace: str,
    around: Wrapper = lambda function: function,
) -> None:
    """Serve the adapter at `path`, for the framework whose import name is `module`, until input ends."""
    faulthandler.enable()
    if trace:
        trace_lines(Path(path), Path(trace))

    def announce(api: str, native: bool) -> None:
        protocol.send(replies, protocol.encode({"status": "running", "api": api, "native": native}, {}))

    loaded = Loaded(Path(path))
    try:
        needs(module)
        adapter = _load(Path(path))
        facts = {"python": platform.python_version(), "numpy": np.__version__, **_start(adapter, device)}
        facts |= {"adapter_digest": code_digest(Path(path)), "packages_digest": packages_digest()}
    except Exception as error:
        protocol.send(replies, protocol.encode(_failure(error), {}))
        return
    protocol.send(replies, protocol.encode({"status": "ok", "facts": facts, "loaded": loaded.news()}, {}))

    while True:
        try:
            request, inputs = protocol.receive(requests)
        except EOFError:
            return
        call = Call(request["variant"], device, announce)
        answer = _answer(adapter, call, request, inputs, around)
        if news := loaded.news():
            protocol.send(replies, protocol.encode({"status": "running", "loaded": news}, {}))
        protocol.send(replies, answer)


def _load(path: Path) -> ModuleType:
    """Import a package or a file by its path, since this environment need not have it installed."""
    built_in = path.parent == FRAMEWORKS
    name = f"qconform.adapters.frameworks.{path.stem}" if built_in else f"qconform_adapter_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path / "__init__.py" if path.is_dir() else path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not an adapter")
    adapter = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(adapter)
    return adapter


def _start(adapter: ModuleType, device: str) -> dict[str, Any]:
    if hasattr(adapter, "start"):
        return dict(adapter.start(device))
    if device != "cpu":
        raise Unavailable("an adapter without start(device) runs on the CPU only")
    return {}


def _function(adapter: ModuleType, topic: str, op: str) -> Callable[..., Outputs]:
    """Find an op in the adapter's module for its topic, which is imported on first use, or in the adapter itself."""
    name = f"{adapter.__name__}.{topic}"
    has_topic = name in sys.modules or (hasattr(adapter, "__path__") and importlib.util.find_spec(name))
    function: Callable[..., Outputs] | None = getattr(importlib.import_module(name) if has_topic else adapter, op, None)
    if not callable(function):
        raise Unavailable(f"the adapter has no {op}")
    return function


def _answer(adapter: ModuleType, call: Call, request: dict[str, Any], inputs: Outputs, around: Wrapper) -> list[bytes]:
    started = time.perf_counter()
    try:
        function = around(_function(adapter, request["topic"], request["op"]))
        started = time.perf_counter()
        outputs = {name: np.asarray(y) for name, y in function(call, **inputs, **request["params"]).items()}
        body = {"status": "ok", "omitted": call.omitted, "devices": call.devices, "facts": call.facts}
        return protocol.encode({**body, "seconds": time.perf_counter() - started}, outputs)
    except Exception as error:
        return protocol.encode({**_failure(error), "seconds": time.perf_counter() - started}, {})


def _failure(error: Exception) -> dict[str, Any]:
    if isinstance(error, Unsupported):
        return {"status": "unsupported", "message": str(error), "not_yet": isinstance(error, NotYet)}
    if isinstance(error, Unavailable):
        return {"status": "not_run", "message": str(error)}
    sys.stdout.flush()
    with contextlib.suppress(MemoryError, ImportError):  # it imports modules, for which there may be no memory left
        traceback.print_exc()
    sys.stderr.flush()
    sys.stderr.buffer.write(protocol.END_OF_LOG)
    sys.stderr.buffer.flush()
    chain = [error, error.__cause__] if error.__cause__ else [error]
    return {
        "status": "error",
        "message": "\ncaused by ".join(f"{type(link).__name__}: {link}".strip() for link in chain)[:100_000],
    }
