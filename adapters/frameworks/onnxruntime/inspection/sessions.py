"""The sessions of a model, as they are and with their tensors exposed. Each is kept for the next sample."""

from __future__ import annotations

import functools
import json
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnxruntime

from qconform.adapters.api import Call, Outputs, Unavailable
from qconform.adapters.frameworks.onnxruntime import PROVIDERS
from qconform.adapters.frameworks.onnxruntime.session import session_options
from qconform.adapters.inspection.exposing import expose

_FATAL_ONLY = 4
CPU = PROVIDERS["cpu"]
_INTEGERS = (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_PLAIN = {f"tensor({name})" for name in ("float", "float16", "double", "bool", *_INTEGERS)}


class Model(NamedTuple):
    """What a session is made from, and kept by, since it serves every sample."""

    path: str
    modified: int
    variant: str
    settings: str

    @classmethod
    def of(cls, call: Call, path: str, settings: Mapping[str, Any]) -> Model:
        return cls(path, Path(path).stat().st_mtime_ns, call.variant, json.dumps(settings))


@functools.lru_cache(maxsize=3)
def loaded(model: Model) -> onnxruntime.InferenceSession:
    return _session(model, session_options(model.variant))


@functools.lru_cache(maxsize=4)
def instrumented(model: Model) -> tuple[onnxruntime.InferenceSession, onnxruntime.InferenceSession, onnx.GraphProto]:
    with tempfile.TemporaryDirectory(prefix="qconform-", ignore_cleanup_errors=True) as scratch:
        saved, options = Path(scratch, "optimized.onnx"), session_options(model.variant)
        options.optimized_model_filepath = str(saved)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        untouched, optimized = _session(model, options), onnx.load(saved, load_external_data=False)
        stored = {tensor.name for tensor in optimized.graph.initializer}
        computed = (node for node in optimized.graph.node if not stored.issuperset(filter(None, node.input)))
        expose(optimized, (name for node in computed for name in node.output if name))
        saved.write_bytes(optimized.SerializeToString())
        return untouched, _session(model._replace(path=str(saved)), session_options("unoptimized")), optimized.graph


def provider_of(settings: Mapping[str, Any]) -> str:
    """The user may write `cuda` for `CUDAExecutionProvider`."""
    wanted, available = settings.get("provider", CPU), onnxruntime.get_available_providers()
    for name in available:
        if wanted.lower() in (name.lower(), name.lower().removesuffix("executionprovider")):
            return str(name)
    raise Unavailable(f"--provider: this build has no {wanted}; choose from {', '.join(available)}, or give --python")


def _session(model: Model, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
    settings = json.loads(model.settings)
    options.log_severity_level = _FATAL_ONLY
    for key, value in settings.get("entries", {}).items():
        options.add_session_config_entry(key, value)
    without = {"disabled_optimizers": settings["without"]} if "without" in settings else {}
    return onnxruntime.InferenceSession(model.path, options, [provider_of(settings)], enable_fallback=0, **without)


_PLACEMENTS: dict[Model, str] = {}


def placement(model: Model, feeds: Outputs) -> str:
    """A session leaves to the CPU what its provider declines, without a word. A profile shows it."""
    if model not in _PLACEMENTS:
        with tempfile.TemporaryDirectory(prefix="qconform-", ignore_cleanup_errors=True) as scratch:
            options = session_options(model.variant)
            options.enable_profiling, options.profile_file_prefix = True, str(Path(scratch, "profile"))
            session = _session(model, options)
            outputs_of(session, feeds)
            events = json.loads(Path(session.end_profiling()).read_bytes())
        counts = Counter(filter(None, (event.get("args", {}).get("provider") for event in events)))
        if (provider := provider_of(json.loads(model.settings))) not in counts:
            raise Unavailable(f"{provider} takes none of the model's nodes; leave out --provider to inspect the CPU's")
        _PLACEMENTS[model] = ", ".join(f"{name} ({count} of its nodes)" for name, count in counts.most_common())
    return _PLACEMENTS[model]


def outputs_of(session: onnxruntime.InferenceSession, feeds: Outputs) -> Outputs:
    """Every output that is a tensor of plain numbers."""
    names = [output.name for output in session.get_outputs() if output.type in _PLAIN]
    return dict(zip(names, session.run(names, feeds), strict=False))
