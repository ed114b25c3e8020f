"""A model in a worker. Whatever keeps it from loading or running ends the command with a short message."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qconform.adapters.inspection.records import Outline, Trace
from qconform.adapters.inspection.wire import pack, unpack
from qconform.base.errors import UserError
from qconform.inspection.inputs import Feeds
from qconform.inspection.model import Format, damaged
from qconform.results.reply import Reply
from qconform.run.session import Session
from qconform.targets.manifest import Target

#: The exception's type, ONNX Runtime's preamble, and the place and signature of a C++ function.
_NOISE = (
    r"^[\w.]+: ",
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?",
    r"/\S+\.(cc|h):\d+ [^(]*\(.*?\)( const)? (?=[\w!(\[])",
)


class RunFailed(UserError):
    """The file can be read, but the runtime refuses it or its inputs."""


@dataclass(frozen=True)
class Runtime:
    session: Session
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
        """Call a function of the adapter's `inspection` module."""
        arrays: Feeds = {}
        params = {"arguments": pack({"path": str(self.path.absolute()), **arguments}, arrays)}
        request = {"variant": self.target.variant, "topic": "inspection", "op": function, "params": params}
        reply = self.session.executor.ask(self.target.framework, request, arrays)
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
