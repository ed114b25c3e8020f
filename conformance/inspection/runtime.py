"""A model in a worker. Whatever keeps it from loading or running ends the command with a short message."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qconform.adapters.inspection import Outline, Trace, pack, unpack
from qconform.errors import UserError
from qconform.inspection.inputs import Feeds
from qconform.inspection.model import Format, damaged
from qconform.process import Reply
from qconform.session import Session
from qconform.targets import Target

#: The exception's type, ONNX Runtime's preamble, and the place and signature of a C++ function.
_NOISE = (
    r"^[\w.]+: ",
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?",
    r"/\S+\.(cc|h):\d+ [^(]*\(.*?\)( const)? (?=[\w!(\[])",
)


class RunFailed(UserError):
    """The file can be read, but the runtime refuses it or its inputs."""


class ModelSession(Session):
    def ask(self, target: Target, function: str, **arguments: Any) -> Reply:
        """Call a function of the adapter's `inspection` module."""
        greeting = self._greet(target.framework)
        if greeting.status == "ok" and not self._is_alive(target.framework):
            greeting = self._start(target.framework)
        if greeting.status != "ok":
            return Reply("not_run", greeting.message)
        arrays: Feeds = {}
        params = {"arguments": pack(arguments, arrays)}
        request = {"variant": target.variant, "topic": "inspection", "op": function, "params": params}
        return self._workers[target.framework].call(request, arrays, self.settings.timeout)


@dataclass(frozen=True)
class Runtime:
    session: ModelSession
    target: Target
    path: Path
    kind: Format

    def read(self) -> Outline:
        outline: Outline = self._ask("read")
        return outline

    def trace(self, feeds: Feeds) -> Trace:
        trace: Trace = self._ask("trace", feeds=feeds)
        return trace

    def trace_float(self, feeds: Feeds, replaced: Feeds) -> Trace:
        trace: Trace = self._ask("trace_float", feeds=feeds, replaced=replaced)
        return trace

    def _ask(self, function: str, **arguments: Any) -> Any:
        reply = self.session.ask(self.target, function, path=str(self.path.absolute()), **arguments)
        if reply.status == "ok":
            return unpack(reply.facts["answer"], reply.outputs)
        if reply.status == "not_run":
            raise UserError(f"{self.target.name} did not run: {reply.message}")
        if function == "read" and reply.status != "timeout":
            raise damaged(self.path, self.kind, _gist(reply, 120))
        raise RunFailed(f"{self.path}: {self.target.name} cannot run it: {_gist(reply, 300)}")


def _gist(reply: Reply, width: int) -> str:
    """The runtime's own words, on one line. TorchScript puts them after a traceback, which may have been cut."""
    message = reply.message
    if "TorchScript interpreter" in message:
        message = (re.findall(r"^\S*(?:Error|Exception): .*", reply.stderr, re.MULTILINE) or [message])[-1]
    for noise in _NOISE:
        message = re.sub(noise, "", message)
    return textwrap.shorten(message, width, placeholder=" ...").rstrip(".") or reply.status
