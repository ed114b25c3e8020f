"""An adapter that brings its own op and conventions. Run it with: qconform run --target examples/my_op.py --op qabs"""

import numpy as np


def qabs(call, x, x_scale, x_zero_point, y_scale, **others):
    """Stands for your own library. It has a habit and a bug, which `extend` teaches qconform to name."""
    call.using("my_library.abs")
    steps = np.abs(x - np.int8(x_zero_point)) * (x_scale / y_scale)
    return {"y": np.clip(np.ceil(steps - 0.5), -128, 127).astype(np.int8)}


def extend(qconform):
    """Runs in qconform's own process, without the rest of this file."""
    import numpy as np

    qconform.cases("my_op.toml")

    @qconform.op(inputs={"x": "int8"})
    def qabs(x, *, x_scale: float, x_zero_point: int, y_scale: float, nearest):
        """The magnitude of each real value, rounded once onto a symmetric int8 grid."""
        qconform.require(y_scale > 0, "y_scale", "is not positive; give the size of a step")
        steps = np.abs(x.astype(np.float64) - x_zero_point) * x_scale / y_scale
        return np.clip(nearest(steps), -128, 127).astype(np.int8)

    @qconform.convention("ties-downward", of="rounding")
    def ties_downward(values):
        """Ties round toward minus infinity: 1.5 becomes 1."""
        return np.ceil(values - 0.5)

    @qconform.convention("magnitude-in-8-bits", of="qabs", fault=True, advice="Widen the codes before subtracting.")
    def magnitude_in_8_bits(x, x_scale, x_zero_point, y_scale, nearest):
        """The zero point is subtracted, and the sign dropped, in 8 bits, so a distance of 128 or more wraps."""
        return np.clip(nearest(np.abs(x - np.int8(x_zero_point)) * (x_scale / y_scale)), -128, 127)
