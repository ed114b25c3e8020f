"""Running a model as a variant does, with proof of the kernels that ran.

The optimizer may fuse a QDQ pattern into an integer kernel or leave it in float, and says nothing either way. So
each session writes out the graph that it really runs, and that graph must hold the kernels that the caller names.
"""

from __future__ import annotations

import ctypes
import math
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import onnx
import onnxruntime

from qconform.adapters.api import Array, Call
from qconform.adapters.drivers.devices import WrongKernel
from qconform.adapters.frameworks.onnxruntime import PROVIDERS, THREADS, device_of
from qconform.adapters.graphs.builder import Graph

_LEVELS = {
    "optimized": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
    "unoptimized": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
}
_ERRORS_ONLY = 3


def session_options(variant: str, threads: int = THREADS) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = _LEVELS[variant]
    options.intra_op_num_threads = threads
    options.log_severity_level = _ERRORS_ONLY
    return options


class Session:
    """A model, loaded on the call's device alone. `config` holds entries of the session options."""

    def __init__(
        self,
        call: Call,
        graph: Graph,
        outputs: Sequence[str],
        threads: int = THREADS,
        config: Mapping[str, str] | None = None,
    ) -> None:
        options = session_options(call.variant, threads)
        entries, provider_options = dict(config or {}), {}
        if call.device == "cuda":
            entries["session.disable_cpu_ep_fallback"] = "1"
            provider_options["use_tf32"] = "0"
        for key, value in entries.items():
            options.add_session_config_entry(key, value)

        provider = PROVIDERS[call.device]
        with tempfile.TemporaryDirectory(prefix="qconform-") as folder:
            options.optimized_model_filepath = str(Path(folder) / "optimized.onnx")
            self._session = onnxruntime.InferenceSession(
                graph.model(outputs).SerializeToString(), options, [(provider, provider_options)], enable_fallback=0
            )
            #: The op type of every node that the session runs.
            self.kernels: list[str] = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
        call.ran_on(device_of(self._session))
        self._feeds = graph.feeds

    def require(self, kernels: Collection[str]) -> None:
        missing = [kernel for kernel in kernels if kernel not in self.kernels]
        if missing:
            raise WrongKernel(f"{', '.join(missing)} would not run: the session's graph is {', '.join(self.kernels)}")

    def run(self) -> list[Array]:
        return list(self._session.run(None, self._feeds))

    def run_narrow(self, bits: int) -> list[Array]:
        """As `run`, for outputs of the types that NumPy lacks, which a session hands over only as memory."""
        feeds = {name: onnxruntime.OrtValue.ortvalue_from_numpy(values) for name, values in self._feeds.items()}
        return [_read(value, bits) for value in self._session.run_with_ort_values(None, feeds)]


def _read(value: onnxruntime.OrtValue, bits: int) -> Array:
    if value.device_name() != "cpu":
        raise RuntimeError(f"the session left its output on {value.device_name()}")
    size = -(-math.prod(value.shape()) * bits // 8)
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    tensor = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    array: Array = onnx.numpy_helper.to_array(tensor)
    return array


def run(call: Call, graph: Graph, output: str, kernels: Collection[str] | None = None, threads: int = THREADS) -> Array:
    """Compute one value. Name the API with `call.using` first.

    `kernels` are the op types that must run: by default those of the graph as written, and for a QDQ pattern the
    integer op that it should be fused into.
    """
    session = Session(call, graph, [output], threads)
    session.require([node.op_type for node in graph.nodes] if kernels is None else kernels)
    return session.run()[0]
