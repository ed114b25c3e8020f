"""How one quantizer of a whole model is set up."""

from __future__ import annotations

from typing import NamedTuple

from qconform.reference.core.arrays import Array

#: How a quantizer gets its grid. A scheme holds the index.
TRACKING = ("minmax", "ema", "fixed", "learned")


class Setting(NamedTuple):
    """A scheme, in the order in which a target reports it."""

    qmin: int
    qmax: int
    symmetric: bool
    per_channel: bool
    tracking: int
    momentum: float

    @classmethod
    def read(cls, numbers: Array, bits: int) -> Setting | None:
        """None unless it has `bits` bits, with or without the lowest code, or one bit fewer."""
        qmin, qmax, symmetric, per_channel, tracking, momentum = numbers.tolist()
        fits = qmax - qmin + 1 in (2**bits, 2**bits - 1, 2 ** (bits - 1)) and qmin in range(-128, 1) and qmax <= 255
        if not fits or tracking not in range(len(TRACKING)) or not 0 <= momentum <= 1:
            return None
        return cls(int(qmin), int(qmax), bool(symmetric), bool(per_channel), int(tracking), momentum)
