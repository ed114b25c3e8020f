import torch
from pretence import CAPABILITY, NAME, answer, replace, show


def to(real, self, *positional, **keywords):
    return self if positional == ("cuda",) else real(self, *positional, **keywords)


answer(torch.cuda, "is_available", True)
answer(torch.cuda, "get_device_name", NAME)
answer(torch.cuda, "get_device_capability", divmod(CAPABILITY, 10))
answer(torch.cuda, "get_arch_list", ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"])
replace(torch.Tensor, "to", to)
replace(torch.nn.Module, "to", to)
show(torch.Tensor, "device", torch.device("cuda"))
