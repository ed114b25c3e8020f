"""Checking what the caller passed: the models, the layers and the batches."""

import importlib
import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from qconform.adapters.live.contract import Arguments, Pair, Tensors
from qconform.adapters.live.nests import leaves, mapped
from qconform.adapters.worker.folders import FRAMEWORKS
from qconform.base.errors import unknown
from qconform.base.files import read_toml


def paired(float_model: Any, quantized_model: Any) -> AbstractContextManager[Pair]:
    """The models as a pair. The framework is one that the caller has imported already."""
    first, second = _framework(float_model, "float_model"), _framework(quantized_model, "quantized_model")
    if first != second:
        raise ValueError(
            f"float_model is a {first} model and quantized_model a {second} model; pass two of one framework. "
            "`qconform port` shows how two frameworks' arithmetic differs"
        )
    if float_model is quantized_model:
        raise ValueError("both arguments are the same model; quantizing may work in place, so quantize a copy")
    adapter = importlib.import_module(f"qconform.adapters.frameworks.{first}.live")
    models: AbstractContextManager[Pair] = adapter.pair(float_model, quantized_model)
    return models


def _framework(model: Any, argument: str) -> str:
    """The adapter whose manifest names one of the model's classes."""
    manifests = sorted(FRAMEWORKS.glob("*/adapter.toml"))
    adapters = {base: path.parent.name for path in manifests for base in read_toml(path).get("compares", ())}
    for kind in type(model).__mro__:
        if adapter := adapters.get(f"{kind.__module__.partition('.')[0]}.{kind.__name__}"):
            return adapter
    problem = f"a {type(model).__name__} is not a model of {' or '.join(dict.fromkeys(adapters.values()))}"
    raise ValueError(f"{argument}: {problem}; for a file, run `qconform inspect`")


def picked(models: Pair, layers: Iterable[str | type] | None) -> list[str] | None:
    """The names of the layers that were asked for."""
    if layers is None:
        return None
    known, names = models.layers(), []
    for layer in layers if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]:
        if isinstance(layer, type):
            names += (found := [name for name, kind in known.items() if kind and issubclass(kind, layer)])
            if not found:
                raise ValueError(f"layers: the float model has no {layer.__name__}; name a class that it uses")
        elif not isinstance(layer, str):
            raise ValueError(f"layers: a {type(layer).__name__} is not a name or a class; give the layer's name")
        elif layer not in known:
            raise ValueError(f"layers: {unknown('layer', layer, known)}")
        else:
            names.append(layer)
    if not names:
        raise ValueError("layers: is empty; name a layer, or leave it out to compare them all")
    return list(dict.fromkeys(names))


def each_batch(tensors: Tensors, model: Any, batches: Any) -> Iterator[Arguments]:
    """The arguments for each call of the model, with NumPy arrays made tensors."""
    if tensors.is_tensor(batches) or isinstance(batches, np.ndarray | Mapping):
        batches = [batches]
    items = batches if isinstance(batches, Iterable) or hasattr(batches, "__getitem__") else ()
    number = 0
    for number, item in enumerate(items, 1):
        item = mapped(lambda array: tensors.tensor(_narrowed(array)), lambda leaf: isinstance(leaf, np.ndarray), item)
        if not leaves(tensors, item):
            raise ValueError(f"batches: item {number} holds no tensor of this framework; pass tensors or NumPy arrays")
        if isinstance(item, Mapping):
            batch = Arguments((), dict(item))
        else:
            batch = Arguments(tuple(item) if isinstance(item, tuple | list) else (item,), {})
        _check_fit(model, batch, number)
        yield batch
    if not number:
        raise ValueError("batches: there are none; pass a list of inputs, or an iterator that has not been used up")


def _narrowed(array: Any) -> Any:
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _check_fit(model: Any, batch: Arguments, number: int) -> None:
    if hasattr(model, "forward"):
        try:
            inspect.signature(model.forward).bind(*batch.args, **batch.kwargs)
        except TypeError as error:
            raise ValueError(
                f"batches: item {number} does not fit the model's forward ({error}); give one value an argument and "
                "leave out any labels, as in (x for x, _ in loader)"
            ) from None
