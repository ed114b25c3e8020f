from types import SimpleNamespace

import paddle
from pretence import NAME, answer, show

answer(paddle, "is_compiled_with_cuda", True)
answer(paddle, "set_device", None)
answer(paddle.device.cuda, "device_count", 1)
answer(paddle.device.cuda, "get_device_name", NAME)
answer(paddle.inference.Config, "enable_use_gpu", None)
show(paddle.Tensor, "place", SimpleNamespace(is_gpu_place=lambda: True))
