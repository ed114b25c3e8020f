"""The controller's end of a worker process."""

import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Mapping
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, cast

from qconform.adapters.worker import protocol
from qconform.adapters.worker.folders import BOOT
from qconform.base.privacy import without_secrets
from qconform.reference.core.arrays import Array
from qconform.results.reply import Reply
from qconform.targets.environments.recipe import cache_root
from qconform.targets.manifest import Framework
from qconform.targets.tether import Tethered
from qconform.targets.watchdog import Deadline

_STARTUP_SECONDS = 300.0
_WATCH_SECONDS = 0.2
_LOG_BYTES = 16_000
_LONGEST_MESSAGE = 1000
_CAUSED = "\ncaused by "
_OUT_OF_MEMORY = re.compile(r"MemoryError|bad_alloc|ResourceExhausted|out of memory|allocate memory", re.IGNORECASE)
_TEXTS = ("message", "api", "omitted", "devices")
#: One thread, unless the user says otherwise: some kernels round differently at the seams between threads.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")


def worker_environment(framework: Framework) -> dict[str, str]:
    defaults = dict.fromkeys(_THREAD_VARIABLES, "1") | framework.manifest.environment
    return {**defaults, **os.environ, "NVIDIA_TF32_OVERRIDE": "0", "PYTHONUNBUFFERED": "1"}


def as_text(value: Any) -> Any:
    """What an adapter said, as text that a results file can hold. Undecodable file names leave lone surrogates."""
    if isinstance(value, dict):
        return {as_text(key): as_text(item) for key, item in value.items()}
    text = without_secrets(str(value).encode(errors="backslashreplace").decode())
    return _CAUSED.join(link[:_LONGEST_MESSAGE] for link in text.split(_CAUSED))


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
                    self._tail = (self._tail + chunk)[-2 * _LOG_BYTES :]  # no secret is cut before it is found
                    self._open = bool(chunk)
                    self._changed.notify_all()

    def clear(self) -> None:
        with self._changed:
            self._tail = b""

    def text(self) -> str:
        """What was written since `clear`, once the worker has marked the end or closed the stream."""
        with self._changed:
            self._changed.wait_for(lambda: not self._open or protocol.END_OF_LOG in self._tail, timeout=2)
            tail = self._tail.replace(protocol.END_OF_LOG, b"").decode(errors="replace")
        return without_secrets(tail)[-_LOG_BYTES:].strip()


class Worker:
    """One framework in a process of its own. Nothing that happens there raises here: it becomes a `Reply`."""

    def __init__(
        self, framework: Framework, python: Path, device: str, lines: Path | None = None, calls: Path | None = None
    ) -> None:
        """The file `lines` receives the lines of the adapter that run, and `calls` its calls to the framework."""
        environment = worker_environment(framework)
        if python.is_relative_to(cache_root()):  # uv compiles nothing, and compiling triples the time of an import
            environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self._child = Tethered(
            [python, BOOT, framework.path, framework.manifest.module, device, lines or "", calls or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
        )
        self._process = self._child.process
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        self._log = _Log(cast(BufferedReader, self._process.stderr))
        self._deadline: Deadline | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        """End a worker that is late. End the children of one that has died, or they would keep its pipes open."""
        while self._process.poll() is None and not ((deadline := self._deadline) and deadline.look()):
            time.sleep(_WATCH_SECONDS)
        self.kill()

    @property
    def alive(self) -> bool:
        """Asking also closes a worker that has died since its last answer, so that no case is blamed for that."""
        if self._process.poll() is not None:
            self.close()
        return not self._child.closed

    def greet(self) -> Reply:
        """Wait until the framework is imported."""
        return self._exchange([], _STARTUP_SECONDS)

    def call(self, request: Mapping[str, Any], inputs: Mapping[str, Array], timeout: float) -> Reply:
        self._log.clear()
        return self._exchange(protocol.encode(request, inputs), timeout)

    def _exchange(self, message: list[bytes], timeout: float) -> Reply:
        started = time.monotonic()
        deadline = self._deadline = Deadline(self._process.pid, timeout)
        fields: dict[str, Any] = {"status": "running"}
        try:
            protocol.send(self._requests, message)
            while fields["status"] == "running":
                body, fields["outputs"] = protocol.receive(self._replies)
                fields |= {key: as_text(value) if key in _TEXTS else value for key, value in body.items()}
        except (EOFError, OSError, protocol.ProtocolError) as error:
            seconds = time.monotonic() - started
            if deadline.passed:
                fields |= {"status": "timeout", "message": f"no answer within {timeout:g} s; see --timeout"}
            else:
                fields |= {"status": "crash", "message": self._describe_end(error)}
            fields["seconds"] = seconds
            self.close()
        finally:
            self._deadline = None
        reply = Reply(**fields)
        if reply.status in ("error", "crash", "timeout"):
            reply.stderr = self._log.text()
        if reply.status == "error" and _OUT_OF_MEMORY.search(reply.message):
            self.close()  # what it still holds would fail the next cases too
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
        self._child.kill()

    def close(self) -> None:
        self._child.close()
        for stream in (self._requests, self._replies):
            with contextlib.suppress(OSError):
                stream.close()
