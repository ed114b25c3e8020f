"""Tensors inside the tuples, lists and dicts that layers take and give."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from qconform.adapters.live.contract import Tensors


def mapped(function: Callable[[Any], Any], is_leaf: Callable[[Any], bool], nest: Any) -> Any:
    """`nest` with the function applied to each leaf, in order."""
    if is_leaf(nest):
        return function(nest)
    if isinstance(nest, Mapping):
        return {key: mapped(function, is_leaf, item) for key, item in nest.items()}
    if isinstance(nest, tuple | list):
        items = [mapped(function, is_leaf, item) for item in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    return nest


def leaves(tensors: Tensors, nest: Any, path: str = "") -> dict[str, Any]:
    """Each tensor, by its path."""
    if tensors.is_tensor(nest):
        return {path: nest}
    if isinstance(nest, tuple | list):
        nest = dict(enumerate(nest))
    elif dataclasses.is_dataclass(nest) and not isinstance(nest, Mapping | type):
        nest = {field.name: getattr(nest, field.name) for field in dataclasses.fields(nest)}
    if not isinstance(nest, Mapping):
        return {}
    return {at: leaf for key, item in nest.items() for at, leaf in leaves(tensors, item, f"{path}[{key}]").items()}


def copied(tensors: Tensors, nest: Any) -> Any:
    return mapped(tensors.copy, tensors.is_tensor, nest)


def copied_leaves(tensors: Tensors, nest: Any) -> dict[str, Any]:
    return {path: tensors.copy(leaf) for path, leaf in leaves(tensors, nest).items()}
