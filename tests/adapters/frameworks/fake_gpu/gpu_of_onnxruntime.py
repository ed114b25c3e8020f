import ctypes
from types import SimpleNamespace

import onnxruntime
from pretence import NAME, WORKS, answer, replace

PROVIDERS = ["CUDAExecutionProvider", "CPUExecutionProvider"]


def session(real, model, options, providers, **keywords):
    assert providers == [(PROVIDERS[0], {"use_tf32": "0"})]
    assert options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = options.graph_optimization_level
    plain.optimized_model_filepath = options.optimized_model_filepath
    made = real(model, plain, PROVIDERS[1:], **keywords)
    made.get_providers = lambda: PROVIDERS if WORKS else PROVIDERS[1:]
    return made


def name_device(name, size, device):
    name.value = NAME.encode()
    return 0


answer(onnxruntime, "get_available_providers", PROVIDERS)
answer(onnxruntime, "preload_dlls", None)
replace(onnxruntime, "InferenceSession", session)
answer(ctypes, "CDLL", SimpleNamespace(cuInit=lambda flags: 0, cuDeviceGet=lambda *_: 0, cuDeviceGetName=name_device))
