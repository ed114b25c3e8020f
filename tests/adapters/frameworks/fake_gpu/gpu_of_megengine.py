from types import SimpleNamespace

import megengine
from megengine.core._imperative_rt import CompNode
from pretence import CAPABILITY, NAME, answer, replace, show

major, minor = divmod(CAPABILITY, 10)
answer(megengine, "is_cuda_available", True)
replace(megengine, "set_default_device", lambda real, device: real(device.replace("gpu", "cpu")))
megengine.device._get_device_prop = lambda *device: SimpleNamespace(name=NAME, major=major, minor=minor)
show(CompNode, "physical_name", "gpu0:0")
