# torch/fbgemm (torch 2.13.0+cpu, AVX2), found by qconform's case activation/prelu-slopes-int8-one.
# Cause: Positive values are multiplied by 1 as the slopes' grid holds it. Where that grid ends below 1, as it does
# for the usual slopes, every positive value shrinks to that share of itself.
import numpy as np
import torch

x = np.array([[[[59]]]], np.int8)
slope = np.array([59], np.int8)
torch.backends.quantized.engine = "fbgemm"
codes = torch.from_numpy(x)
per_tensor_quantized_tensor = torch._make_per_tensor_quantized_tensor(codes, 0.0471000000834465, 11)
codes2 = torch.from_numpy(slope)
per_tensor_quantized_tensor2 = torch._make_per_tensor_quantized_tensor(codes2, 0.004100000020116568, 0)
result = torch.ops.quantized.prelu(per_tensor_quantized_tensor, per_tensor_quantized_tensor2, 0.03929999843239784, -21)
y = result.int_repr().detach().numpy()
assert y[0, 0, 0, 0] == 37, f"expected 37, got {y[0, 0, 0, 0]!s}"
