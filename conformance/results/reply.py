"""What a target answered to one case, before it is judged."""

from dataclasses import dataclass, field
from typing import Any, Literal

from qconform.reference.core.arrays import Array


@dataclass
class Reply:
    status: Literal["ok", "unsupported", "not_run", "error", "crash", "timeout"]
    message: str = ""
    api: str = ""
    native: bool = True
    seconds: float = 0.0
    stderr: str = ""
    omitted: dict[str, str] = field(default_factory=dict)
    devices: dict[str, str] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Array] = field(default_factory=dict)
    #: The files that the worker has loaded since its last reply.
    loaded: dict[str, list[int]] = field(default_factory=dict)
    #: It is `not_run` because a target that was running has stopped.
    cut_off: bool = False
    #: Of `unsupported`: the gap is the adapter's; and its manifest declares it.
    not_yet: bool = False
    lacked: bool = False

    @classmethod
    def lacking(cls, reason: str, not_yet: bool) -> "Reply":
        return cls("unsupported", reason, not_yet=not_yet, lacked=True)
