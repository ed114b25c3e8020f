# megengine (megengine 1.13.0, AVX2), found by qconform's case kernels/transposed-output-padding-in-width-int8.
# deviates: y has shape [1, 1, 1, 1], not [1, 1, 1, 2]
# Cause: The output padding of the width is left out when that of the height is 0, so the result is too narrow.
import os

os.environ.update({"MGE_FASTRUN_CACHE_TYPE": "MEMORY", "MGB_WORKER_MAX_SPIN": "1"})
import megengine
import numpy as np
from megengine.core.tensor import dtype as dtypes
from megengine.module import quantized

w = np.array([[[[-19]]]], np.int8)
x = np.array([[[[-51]]]], np.int8)
module = quantized.ConvTranspose2d(
    1,
    1,
    (1, 1),
    output_padding=(0, 1),
    bias=False,
    stride=(3, 2),
    padding=(0, 0),
    dilation=(1, 1),
    dtype=dtypes.qint8(0.05000000074505806),
)
weight = megengine.Tensor(w.view(dtypes.qint8(0.010999999940395355)), no_cache=True)
module.weight = weight
module.bias = None
module.eval()
y2 = module(megengine.Tensor(x.view(dtypes.qint8(0.019999999552965164)), no_cache=True))
y = y2.numpy().view("int8")
assert np.shape(y) == (1, 1, 1, 2), f"expected (1, 1, 1, 2), got {np.shape(y)}"
