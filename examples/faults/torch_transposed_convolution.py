# torch/onednn (torch 2.13.0+cpu, AVX2), found by qconform's case kernels/transposed-grouped-with-bias.
# Cause: The weights' input and output axes are swapped twice, both times as if they were [out, in], so filters land
# on the wrong channels unless the two counts are equal.
import numpy as np
import torch

w = np.array([63, -27, 52, -56, 50, -3, 31, -33, 36, -43, 39, -54], np.int8).reshape(4, 3, 1, 1)
bias = np.array([1.9799999, -0.87999994, 0.15399998, -1.7599999, 0.54999995, 0.0], np.float32)
x = np.array([134, 193, 22, 9], np.uint8).reshape(1, 4, 1, 1)
torch.backends.quantized.engine = "onednn"
values = torch.from_numpy(w)
per_tensor_quantized_tensor = torch._make_per_tensor_quantized_tensor(values, 0.010999999940395355, 0)
packed = torch.ops.quantized.conv_transpose2d_prepack(
    per_tensor_quantized_tensor, torch.from_numpy(bias), (1, 1), (0, 0), (0, 0), (1, 1), 2
)
values2 = torch.from_numpy(x)
x2 = torch._make_per_tensor_quantized_tensor(values2, 0.019999999552965164, 101)
before = torch.get_num_threads()
torch.set_num_threads(1)
with torch.autograd.profiler_legacy.profile():
    codes = torch.ops.quantized.conv_transpose2d(x2, packed, 0.05000000074505806, 119)
torch.set_num_threads(before)
y = codes.int_repr().detach().numpy().astype(np.int16) + 128 - 128
assert y[0, 0, 0, 0] == 145, f"expected 145, got {y[0, 0, 0, 0]!s}"
