"""What an adapter uses to talk to the harness.

An adapter has `start(device)`, which returns facts about the framework, and one function an op. That function
takes a `Call`, then the op's inputs and params as keywords, and returns the outputs as NumPy arrays by name.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Outputs = dict[str, Array]


class Unsupported(Exception):
    """The framework cannot express this case. Decide from the params alone, never from an exception."""


class NotYet(Unsupported):
    """The framework may well do this, but its adapter does not."""


class Unavailable(Exception):
    """A package or device that this needs is not here."""


@dataclass
class Call:
    """One case on one target."""

    variant: str
    device: str
    #: Tells the controller at once, so that a crash or a hang still names the API.
    announce: Callable[[str, bool], None] = lambda api, native: None
    omitted: dict[str, str] = field(default_factory=dict)
    devices: dict[str, str] = field(default_factory=dict)
    #: Whatever travels back beside the arrays, as JSON.
    facts: dict[str, Any] = field(default_factory=dict)

    def using(self, api: str, *, native: bool = True) -> None:
        """Name the API that is about to run. Cases with the same name are taken to share their arithmetic."""
        self.announce(api, native)

    def ran_on(self, device: str, stage: str = "op") -> None:
        """Report where a stage computed, as the framework tells it: "cpu" or "cuda". The first wrong one stays."""
        if self.devices.get(stage, self.device) == self.device:
            self.devices[stage] = device

    def omit(self, output: str, reason: str) -> None:
        """Declare that the framework has no such output. The result shows it as unchecked."""
        self.omitted[output] = reason


def supported_if(condition: Any, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def implemented_if(condition: Any, task: str) -> None:
    """`task` is what the adapter would have to do, such as "use several threads"."""
    if not condition:
        raise NotYet(f"the adapter does not yet {task}")


def needs(module: str) -> None:
    """Give up on the case, as not run, if an optional package is missing."""
    if importlib.util.find_spec(module) is None:
        raise Unavailable(f"{module} is not installed")


def per_channel(values: Any, channels: int, dtype: str) -> Array:
    """One value a channel, from a list or from one value for all."""
    return np.broadcast_to(np.asarray(values, dtype), (channels,)).copy()


def broadcastable(values: Any, rank: int, axis: int | None) -> Array:
    """Shape float32 params so that they broadcast along `axis` of a tensor of that rank."""
    shape = [1] * rank
    if axis is not None:
        shape[axis] = -1
    return np.asarray(values, np.float32).reshape(shape)


def trajectory(states: list[Outputs]) -> Outputs:
    """Stack the outputs of successive steps."""
    return {name: np.stack([state[name] for state in states]) for name in states[0]}
