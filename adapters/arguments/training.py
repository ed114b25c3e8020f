"""The params of the ops that train a quantizer, or a layer with its batch norm."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

from qconform.adapters.arguments.layers import BatchNorm, Weighted, describe


@dataclass(frozen=True)
class Lsq:
    """Of `lsq`."""

    scale: Any
    zero_point: Any
    qmin: int
    qmax: int
    grad_scale: float
    axis: int | None
    offset: Any
    learn_zero_point: bool


@dataclass(frozen=True)
class LsqTraining:
    """Of `lsq_training`."""

    role: str
    qmin: int
    qmax: int
    learning_rate: float
    scale: Any
    zero_point: int
    axis: int | None
    learn_offset: bool
    warmup: int
    warmup_momentum: float
    reload_before: int | None


@dataclass(frozen=True)
class Fusion:
    """Of `conv_bn`, less those of its two layers."""

    mode: list[str]
    w_scale: Any
    bits: int
    two_pass: bool
    relu: bool

    @classmethod
    def with_layers(cls, arguments: dict[str, Any]) -> tuple[Fusion, Weighted, BatchNorm]:
        own = {field.name: arguments[field.name] for field in fields(cls)}
        return cls(**own), *describe({name: value for name, value in arguments.items() if name not in own})
