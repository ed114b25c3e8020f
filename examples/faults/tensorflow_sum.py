# tensorflow/xla (tensorflow 2.22.0, AVX2), found by qconform's case elementwise/every-sum-calibrated-int8.
# Cause: Each operand is requantized to the output's grid, by a float32 ratio and one offset for both zero points,
# before they are added. The sum can be a whole step off.
# Cause: The sum is returned in 32 bits and never clamped, so it can lie outside the output's range.
import os

os.environ.update({"TF_CPP_MIN_LOG_LEVEL": "1", "TF_USE_LEGACY_KERAS": "1"})
import numpy as np
import tensorflow as tf

a = np.array([-128], np.int32)
b = np.array([-128], np.int32)
constant = tf.constant(a, tf.qint32)
constant2 = tf.constant(b, tf.qint32)


def add(lhs, rhs, grids, add2, add3, add4, add5, add6):
    return tf.raw_ops.UniformQuantizedAdd(
        lhs=lhs,
        rhs=rhs,
        lhs_scales=grids,
        lhs_zero_points=add2,
        rhs_scales=add3,
        rhs_zero_points=add4,
        output_scales=add5,
        output_zero_points=add6,
        lhs_quantization_min_val=-128,
        lhs_quantization_max_val=127,
        rhs_quantization_min_val=-128,
        rhs_quantization_max_val=127,
        output_quantization_min_val=-128,
        output_quantization_max_val=127,
    )


body = tf.function(add, jit_compile=True, autograph=False)
with tf.device("/CPU:0"):
    value = body(
        tf.convert_to_tensor(constant),
        tf.convert_to_tensor(constant2),
        tf.convert_to_tensor(np.float32(0.0235294)),
        tf.convert_to_tensor(np.int32(0)),
        tf.convert_to_tensor(np.float32(0.0413177)),
        tf.convert_to_tensor(np.int32(0)),
        tf.convert_to_tensor(np.float32(0.0571203)),
        tf.convert_to_tensor(np.int32(0)),
    )
y = np.array(value.numpy()).view(np.int32)
assert y[0] == -128, f"expected -128, got {y[0]!s}"
