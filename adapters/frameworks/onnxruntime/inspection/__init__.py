"""Running a user's model with every tensor exposed.

An extra output would stop the optimizer from fusing around it. So the untouched session writes out the graph that it
really runs, and it is that graph which gets the outputs, and runs with the optimizer off.

The settings are `provider`, `without`, a list of the optimizer's passes, and `entries` of the session options.
"""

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
from qconform.adapters.frameworks.onnxruntime.inspection.kernels import kernels
from qconform.adapters.frameworks.onnxruntime.inspection.tuning import TUNING
from qconform.adapters.frameworks.onnxruntime.session import session_options
from qconform.adapters.inspection.exposing import expose, watch_by_outputs
from qconform.adapters.inspection.records import Sight, Tuning, disturbance
from qconform.adapters.inspection.wire import served

_FATAL_ONLY = 4
_CPU = PROVIDERS["cpu"]
_INTEGERS = (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_PLAIN = {f"tensor({name})" for name in ("float", "float16", "double", "bool", *_INTEGERS)}


class _Model(NamedTuple):
    """What a session is made from, and kept by, since it serves every sample."""

    path: str
    modified: int
    variant: str
    settings: str

    @classmethod
    def of(cls, call: Call, path: str, settings: Mapping[str, Any]) -> _Model:
        return cls(path, Path(path).stat().st_mtime_ns, call.variant, json.dumps(settings))


@served
def tuning(call: Call) -> Tuning:
    return TUNING if call.variant == "optimized" else Tuning()


@served
def runner(call: Call, settings: dict[str, Any]) -> str:
    return f"""import onnxruntime


def run(path, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.{session_options(call.variant).graph_optimization_level}
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, [{_provider(settings)!r}])
    return session.run(None, {{port.name: values for port, values in zip(session.get_inputs(), inputs)}})[0]
"""


@served
def run(call: Call, path: str, feeds: Outputs, changes: list[Outputs], settings: dict[str, Any]) -> list[Outputs]:
    session = _loaded(_Model.of(call, path, settings))
    return [_run(session, feeds | change) for change in changes]


@served
def watch(call: Call, path: str, feeds: Outputs, wanted: list[str], settings: dict[str, Any]) -> Sight:
    model = _Model.of(call, path, settings)
    if _provider(settings) != _CPU:  # most compile their nodes, and then no graph can be written out
        providers = _placement(model, feeds)
        sight = watch_by_outputs(lambda path: _run(_loaded(_Model.of(call, path, settings)), feeds), path, wanted)
        return Sight(sight.values, [], sight.disturbance, providers)
    untouched, exposed, graph = _instrumented(model)
    outputs, values = _run(untouched, feeds), _run(exposed, feeds)
    changed = disturbance(list(outputs.values()), [values[name] for name in outputs])
    others = [name for name in onnxruntime.get_available_providers() if name not in (_CPU, "AzureExecutionProvider")]
    providers = _CPU + f"; with --provider, this build can also run {', '.join(others)}" * bool(others)
    return Sight(values, kernels(graph, feeds | values), changed, providers)


@functools.lru_cache(maxsize=3)
def _loaded(model: _Model) -> onnxruntime.InferenceSession:
    return _session(model, session_options(model.variant))


@functools.lru_cache(maxsize=4)
def _instrumented(model: _Model) -> tuple[onnxruntime.InferenceSession, onnxruntime.InferenceSession, onnx.GraphProto]:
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


def _provider(settings: Mapping[str, Any]) -> str:
    """The user may write `cuda` for `CUDAExecutionProvider`."""
    wanted, available = settings.get("provider", _CPU), onnxruntime.get_available_providers()
    for name in available:
        if wanted.lower() in (name.lower(), name.lower().removesuffix("executionprovider")):
            return str(name)
    raise Unavailable(f"--provider: this build has no {wanted}; choose from {', '.join(available)}, or give --python")


def _session(model: _Model, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
    settings = json.loads(model.settings)
    options.log_severity_level = _FATAL_ONLY
    for key, value in settings.get("entries", {}).items():
        options.add_session_config_entry(key, value)
    without = {"disabled_optimizers": settings["without"]} if "without" in settings else {}
    return onnxruntime.InferenceSession(model.path, options, [_provider(settings)], enable_fallback=0, **without)


_PLACEMENTS: dict[_Model, str] = {}


def _placement(model: _Model, feeds: Outputs) -> str:
    """A session leaves to the CPU what its provider declines, without a word. A profile shows it."""
    if model not in _PLACEMENTS:
        with tempfile.TemporaryDirectory(prefix="qconform-", ignore_cleanup_errors=True) as scratch:
            options = session_options(model.variant)
            options.enable_profiling, options.profile_file_prefix = True, str(Path(scratch, "profile"))
            session = _session(model, options)
            _run(session, feeds)
            events = json.loads(Path(session.end_profiling()).read_bytes())
        counts = Counter(filter(None, (event.get("args", {}).get("provider") for event in events)))
        if (provider := _provider(json.loads(model.settings))) not in counts:
            raise Unavailable(f"{provider} takes none of the model's nodes; leave out --provider to inspect the CPU's")
        _PLACEMENTS[model] = ", ".join(f"{name} ({count} of its nodes)" for name, count in counts.most_common())
    return _PLACEMENTS[model]


def _run(session: onnxruntime.InferenceSession, feeds: Outputs) -> Outputs:
    """Every output that is a tensor of plain numbers."""
    names = [output.name for output in session.get_outputs() if output.type in _PLAIN]
    return dict(zip(names, session.run(names, feeds), strict=False))
