"""Running a user's model with every tensor exposed.

An extra output would stop the optimizer from fusing around it. So the untouched session writes out the graph that it
really runs, and it is that graph which gets the outputs, and runs with the optimizer off.

The settings are `provider`, `without`, a list of the optimizer's passes, and `entries` of the session options.
"""

from __future__ import annotations

from typing import Any

import onnxruntime

from qconform.adapters.api import Call, Outputs
from qconform.adapters.frameworks.onnxruntime.inspection.kernels import kernels
from qconform.adapters.frameworks.onnxruntime.inspection.sessions import (
    CPU,
    Model,
    instrumented,
    loaded,
    outputs_of,
    placement,
    provider_of,
)
from qconform.adapters.frameworks.onnxruntime.inspection.tuning import TUNING
from qconform.adapters.frameworks.onnxruntime.session import session_options
from qconform.adapters.inspection.exposing import watch_by_outputs
from qconform.adapters.inspection.records import Sight, Tuning, disturbance
from qconform.adapters.inspection.wire import served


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
    session = onnxruntime.InferenceSession(path, options, [{provider_of(settings)!r}])
    return session.run(None, {{port.name: values for port, values in zip(session.get_inputs(), inputs)}})[0]
"""


@served
def run(call: Call, path: str, feeds: Outputs, changes: list[Outputs], settings: dict[str, Any]) -> list[Outputs]:
    session = loaded(Model.of(call, path, settings))
    return [outputs_of(session, feeds | change) for change in changes]


@served
def watch(call: Call, path: str, feeds: Outputs, wanted: list[str], settings: dict[str, Any]) -> Sight:
    model = Model.of(call, path, settings)
    if provider_of(settings) != CPU:  # most compile their nodes, and then no graph can be written out
        providers = placement(model, feeds)
        sight = watch_by_outputs(lambda path: outputs_of(loaded(Model.of(call, path, settings)), feeds), path, wanted)
        return Sight(sight.values, [], sight.disturbance, providers)
    untouched, exposed, graph = instrumented(model)
    outputs, values = outputs_of(untouched, feeds), outputs_of(exposed, feeds)
    changed = disturbance(list(outputs.values()), [values[name] for name in outputs])
    others = [name for name in onnxruntime.get_available_providers() if name not in (CPU, "AzureExecutionProvider")]
    providers = CPU + f"; with --provider, this build can also run {', '.join(others)}" * bool(others)
    return Sight(values, kernels(graph, feeds | values), changed, providers)
