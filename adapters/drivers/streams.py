"""Feeding a stream of batches to an observer, with the events between them."""

from __future__ import annotations

from typing import Any

import numpy as np

from qconform.adapters.api import Array, Call, Outputs, trajectory

Events = list[list[str]] | None

#: Fake-quantizing these gives the real values of the lowest and the highest code.
BEYOND = np.array([-np.inf, np.inf], np.float32)


class Subject:
    """A framework's observer. One that lacks an event must be declared unsupported before it is followed."""

    def observe(self, batch: Array) -> Outputs:
        """Run the forward pass, and return the state after it."""
        raise NotImplementedError

    def enable(self, on: bool) -> None:
        raise NotImplementedError

    def train(self, on: bool) -> None:
        raise NotImplementedError

    def reload(self) -> None:
        """Save a checkpoint, and go on with a new observer that has loaded it."""
        raise NotImplementedError


def follow(subject: Subject, x: Array, events: Events) -> Outputs:
    states = []
    for index, batch in enumerate(x):
        before = events[index] if events else []
        for event in before:
            if event in ("enable", "disable"):
                subject.enable(event == "enable")
            elif event in ("train", "eval"):
                subject.train(event == "train")
            elif event == "reload":
                subject.reload()
        states.append(subject.observe(batch[:0] if "empty" in before else batch))
    return trajectory(states)


def any_of(events: Events, *names: str) -> bool:
    return any(event in names for before in events or [] for event in before)


def given_parameters(scale: Any, zero_point: Any, count: int) -> list[tuple[float, int]]:
    """The scale and zero point of each batch."""
    return list(zip(np.broadcast_to(scale, count).tolist(), np.broadcast_to(zero_point, count).tolist(), strict=True))


def forward_grid(ends: Array, qmin: int, qmax: int) -> Outputs:
    """Restate the real values of the lowest and the highest code as a scale and a zero point."""
    with np.errstate(all="ignore"):
        first, last = ends.astype(np.float64)
        scale = (last - first) / (qmax - qmin)
        return {"forward_scale": scale, "forward_zero_point": qmin - np.rint(first / scale)}


def omit_forward(call: Call, reason: str) -> None:
    call.omit("forward_scale", reason)
    call.omit("forward_zero_point", reason)


def by_rank(trajectories: list[Outputs]) -> Outputs:
    return {name: np.stack([own[name] for own in trajectories], axis=1) for name in trajectories[0]}
