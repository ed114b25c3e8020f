# torch/qnnpack (torch 2.13.0+cpu, AVX2), found by qconform's case pooling/padding-left-out.
# Cause: Padding counts toward the mean although it was asked not to, which pulls the border toward zero.
import numpy as np
import torch
from torch.nn import functional

x = np.array([100, 100, 100, 100], np.uint8).reshape(1, 1, 2, 2)
torch.backends.quantized.engine = "qnnpack"
codes = torch.from_numpy(x)
image = torch._make_per_tensor_quantized_tensor(codes, 1.0, 10)
avg_pool2d = functional.avg_pool2d(
    image, padding=[1, 1], kernel_size=[3, 3], stride=[1, 1], ceil_mode=False, count_include_pad=False
)
y = avg_pool2d.int_repr().detach().numpy()
assert y[0, 0, 0, 0] == 100, f"expected 100, got {y[0, 0, 0, 0]!s}"
