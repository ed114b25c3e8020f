"""A model in a worker. Whatever keeps it from loading or running ends the command with a short message."""

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from qconform.adapters.inspection.records import Node, Outline, Trace, Tuning
from qconform.adapters.inspection.wire import pack, unpack
from qconform.base.errors import UserError
from qconform.inspection.model import Format, damaged
from qconform.reference.core.arrays import Array
from qconform.results.reply import Reply
from qconform.run.session import Session
from qconform.targets.manifest import Target

#: One value for each input, in the model's order.
Feeds = dict[str, Array]

#: The exception's type, ONNX Runtime's preamble, the place and signature of a C++ function, and OpenVINO's places.
_NOISE = (
    r"^[\w.]+: ",
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?",
    r"/\S+\.(cc|h):\d+ [^(]*\(.*?\)( const)? (?=[\w!(\[])",
    r"Exception from \S+:\d+:\s*",
)


class RunFailed(UserError):
    """The file can be read, but the runtime refuses it or its inputs."""

    def __init__(self, reason: str, subject: str = "") -> None:
        super().__init__(subject + reason)
        self.reason = reason


class Absent(RunFailed):
    """The runtime is not here, or its adapter lacks the function."""


@dataclass(frozen=True)
class Runtime:
    session: Session
    target: Target
    path: Path
    kind: Format
    #: How the runtime is set up, in the adapter's own terms.
    settings: Mapping[str, Any] = field(default_factory=dict)
    can_restore: ClassVar[bool] = False

    def read(self) -> Outline:
        outline: Outline = self.ask("read", self.path)
        return outline

    def trace(self, feeds: Feeds) -> Trace:
        trace: Trace = self.ask("trace", self.path, feeds=feeds)
        return trace

    def trace_float(self, feeds: Feeds, replaced: Feeds) -> Trace:
        trace: Trace = self.ask("trace_float", self.path, feeds=feeds, replaced=replaced)
        return trace

    def perturb(self, feeds: Feeds, errors: Feeds, left_out: Sequence[Sequence[str]]) -> list[list[Array]]:
        outputs: list[list[Array]] = self.ask("perturb", self.path, feeds=feeds, errors=errors, left_out=left_out)
        return outputs

    def restored(
        self, layer: Node | None, original: tuple[Node, Node] | None, floating: "Runtime"
    ) -> Callable[[Feeds], list[Array]]:
        """What gives the model's outputs with this layer, if any, put back to float. Only if it `can_restore`."""
        raise NotImplementedError

    def tuning(self) -> Tuning:
        try:
            tuning: Tuning = self.ask("tuning", None)
        except Absent:
            return Tuning()
        return tuning

    def ask(self, function: str, path: Path | None, **arguments: Any) -> Any:
        """Call a function of the adapter's `inspection` module, on this model or on a copy or a part of it."""
        arrays: Feeds = {}
        params = {"arguments": pack(({"path": str(path.absolute())} if path else {}) | arguments, arrays)}
        request = {"variant": self.target.variant, "topic": "inspection", "op": function, "params": params}
        reply = self.session.executor.ask(self.target.framework, request, arrays)
        if reply.status == "ok":
            return unpack(reply.facts["answer"], reply.outputs)
        if reply.status == "not_run":
            raise Absent(reply.message, f"{self.target.name} did not run: ")
        if function == "read" and reply.status != "timeout":
            raise damaged(self.path, self.kind, _gist(reply, 120))
        raise RunFailed(_gist(reply, 300), f"{self.path}: {self.target.name} cannot run it: ")


def _gist(reply: Reply, width: int) -> str:
    """The runtime's own words, on one line. TorchScript puts them after a traceback, which may have been cut."""
    message = reply.message
    if "TorchScript interpreter" in message:
        message = (re.findall(r"^\S*(?:Error|Exception): .*", reply.stderr, re.MULTILINE) or [message])[-1]
    for noise in _NOISE:
        message = re.sub(noise, "", message)
    return textwrap.shorten(message, width, placeholder=" ...").rstrip(".") or reply.status
