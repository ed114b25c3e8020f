"""Three engines that differ only in their arithmetic. FAKE_ENGINE chooses one."""

import os
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from faults.drawn import FixedPoint, Floating, Kernel
from faults.plain import implementation

OPS = ("quantize", "requantize", "qlinear", "qconv2d", "qadd", "qmul", "qavg_pool2d")


class OffCentre:
    def round(self, steps):
        return np.floor(np.asarray(steps, float) + 0.4)


ENGINES = {
    "listed": lambda op: Kernel(op, Floating("real by reciprocal", "integer", False, False, "", "away")).implementation,
    "inferred": lambda op: (
        Kernel(
            op,
            Floating("real by reciprocal", "integer", True, True, "", "inward")
            if op == "quantize"
            else FixedPoint(bits=15, cut=False, single=False, high="up", rule="away"),
        ).implementation
    ),
    "unexplained": lambda op: implementation(op, OffCentre),
}


def __getattr__(name):
    if name not in OPS:
        raise AttributeError(name)
    run = ENGINES[os.environ["FAKE_ENGINE"]](name)
    return lambda call, **arguments: run(**arguments)
