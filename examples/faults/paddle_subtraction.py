# paddle/onednn (paddle 3.3.1, AVX2), found by qconform's case difference/calibrated-int8.
# Cause: The multipliers are those of a product: the first operand is brought to the output's scale, and the second
# only to its real value. The difference is right only if the output scale is 1.
import numpy as np
import paddle

a = np.array([[[127]]], np.int8)
b = np.array([[[-43]]], np.int8)
before = paddle.get_flags("FLAGS_use_onednn")
paddle.set_flags({"FLAGS_use_onednn": True})
fused_elementwise_sub = paddle._legacy_C_ops.fused_elementwise_sub(
    paddle.to_tensor(a),
    paddle.to_tensor(b),
    "axis",
    -1,
    "fuse_activation",
    "",
    "scale_x",
    4250.001953125,
    "scale_y",
    2420.270263671875,
    "scale_out",
    1750.6910400390625,
    "use_onednn",
    True,
)
array = np.array(fused_elementwise_sub.numpy())
paddle.set_flags(before)
y = array
assert y[0, 0, 0] == 83, f"expected 83, got {y[0, 0, 0]!s}"
