"""The controller's end of a worker process."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, Literal, cast

from qconform.adapters import protocol
from qconform.environments.recipe import cache_root
from qconform.reference.floats import Array
from qconform.targets import ADAPTERS, Framework

_STARTUP_SECONDS = 300.0
_LOG_BYTES = 16_000
#: One thread, unless the user says otherwise: some kernels round differently at the seams between threads.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")


@dataclass
class Reply:
    status: Literal["ok", "unsupported", "not_run", "error", "crash", "timeout"]
    message: str = ""
    api: str = ""
    native: bool = True
    seconds: float = 0.0
    stderr: str = ""
    omitted: dict[str, str] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Array] = field(default_factory=dict)


def worker_environment(framework: Framework) -> dict[str, str]:
    defaults = dict.fromkeys(_THREAD_VARIABLES, "1") | framework.manifest.environment
    return {**defaults, **os.environ, "NVIDIA_TF32_OVERRIDE": "0", "PYTHONUNBUFFERED": "1"}


class _Log:
    """Drains a worker's output, however much there is, and keeps the end of it."""

    def __init__(self, stream: BufferedReader) -> None:
        self._tail = b""
        self._changed = threading.Condition()
        self._open = True
        threading.Thread(target=self._drain, args=(stream,), daemon=True).start()

    def _drain(self, stream: BufferedReader) -> None:
        with stream:
            while self._open:
                chunk = stream.read1(1 << 16)
                with self._changed:
                    self._tail = (self._tail + chunk)[-_LOG_BYTES:]
                    self._open = bool(chunk)
                    self._changed.notify_all()

    def clear(self) -> None:
        with self._changed:
            self._tail = b""

    def text(self) -> str:
        """What was written since `clear`, once the worker has marked the end or closed the stream."""
        with self._changed:
            self._changed.wait_for(lambda: not self._open or protocol.END_OF_LOG in self._tail, timeout=2)
            return self._tail.replace(protocol.END_OF_LOG, b"").decode(errors="replace").strip()


class Worker:
    """One framework in a process of its own. Nothing that happens there raises here: it becomes a `Reply`."""

    def __init__(self, framework: Framework, python: Path, device: str, trace: Path | None = None) -> None:
        """With `trace`, that file receives the lines of the adapter that run."""
        # The worker's guard ends its process group when this pipe closes.
        watched, self._lifeline = os.pipe()
        passed = [] if sys.platform == "win32" else [watched]
        environment = worker_environment(framework) | {"QCONFORM_LIFELINE": "".join(map(str, passed))}
        if python.is_relative_to(cache_root()):  # uv compiles nothing, and compiling triples the time of an import
            environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self._process = subprocess.Popen(
            [python, ADAPTERS / "boot.py", framework.path, framework.manifest.module, device, trace or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            pass_fds=passed,
            start_new_session=True,
        )
        os.close(watched)
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        self._log = _Log(cast(BufferedReader, self._process.stderr))
        self.alive = True

    def greet(self) -> Reply:
        """Wait until the framework is imported."""
        return self._exchange([], _STARTUP_SECONDS)

    def call(self, request: Mapping[str, Any], inputs: Mapping[str, Array], timeout: float) -> Reply:
        self._log.clear()
        return self._exchange(protocol.encode(request, inputs), timeout)

    def _exchange(self, message: list[bytes], timeout: float) -> Reply:
        started = time.monotonic()
        watchdog = threading.Timer(timeout, self.kill)
        watchdog.daemon = True
        watchdog.start()
        fields: dict[str, Any] = {"status": "running"}
        try:
            protocol.send(self._requests, message)
            while fields["status"] == "running":
                body, fields["outputs"] = protocol.receive(self._replies)
                fields |= body
        except (EOFError, OSError, protocol.ProtocolError) as error:
            seconds = time.monotonic() - started
            if seconds >= timeout:
                fields |= {"status": "timeout", "message": f"no answer within {timeout:g} s; see --timeout"}
            else:
                fields |= {"status": "crash", "message": self._describe_end(error)}
            fields["seconds"] = seconds
            self.close()
        finally:
            watchdog.cancel()
        reply = Reply(**fields)
        if reply.status in ("error", "crash", "timeout"):
            reply.stderr = self._log.text()
        return reply

    def _describe_end(self, error: Exception) -> str:
        try:
            status = self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return f"the worker stopped answering: {error!r}"
        if -status in signal.Signals._value2member_map_:
            return f"the worker died of {signal.Signals(-status).name}"
        return f"the worker exited with status {status}"

    def kill(self) -> None:
        """End the worker and whatever it started. Any thread may call this."""
        if not self.alive:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        if not self.alive:
            return
        self.kill()
        self.alive = False
        os.close(self._lifeline)
        self._process.wait()
        for stream in (self._requests, self._replies):
            with contextlib.suppress(OSError):
                stream.close()
