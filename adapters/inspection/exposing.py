"""Seeing the tensors of an ONNX model on a runtime that does not show the graph which it really runs."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import onnx

from qconform.adapters.api import Outputs
from qconform.adapters.inspection.records import Sight, disturbance


def expose(model: onnx.ModelProto, names: Iterable[str]) -> None:
    present = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in names if name not in present)


def watch_by_outputs(run: Callable[[str], Outputs], path: str, wanted: list[str]) -> Sight:
    """Make the wanted tensors outputs of a copy. That can undo a fusion, which the untouched model's outputs show.

    `run` takes the path of a model, and gives its outputs by name.
    """
    untouched, model = run(path), onnx.load(path, format="protobuf")
    expose(model, wanted)
    with tempfile.TemporaryDirectory(prefix="qconform-", ignore_cleanup_errors=True) as folder:
        copy = Path(folder, "exposed.onnx")
        onnx.save(model, copy, save_as_external_data=True)
        values = run(str(copy))
    return Sight(values, disturbance=disturbance(list(untouched.values()), [values[name] for name in untouched]))
