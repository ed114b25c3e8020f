"""A trained model as a target describes it, for the ops that judge what comes after."""

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from qconform.reference.blocks.batch_norm import Statistics
from qconform.reference.conventions.models.preparing import on_grid_inputs
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Expected, Outputs, flag
from qconform.reference.core.rules import Rules
from qconform.reference.models.description import INPUT
from qconform.reference.models.free_grids import Ranges, averaged, float_passes, held
from qconform.reference.models.quantizer import usable_grid
from qconform.reference.models.record import Record
from qconform.reference.models.simulation import Trained
from qconform.reference.numerics.bounded import Bounded
from qconform.reference.tensors.grid import Grid
from qconform.reference.tensors.nodes import Node
from qconform.reference.tensors.setting import TRACKING, Setting


def places(model: list[Node]) -> dict[str, int]:
    """Where a quantizer may be, each with its number of channels, or 0 for an activation."""
    found = {f"{INPUT}.y": 0}
    for node in model:
        found |= {f"{node.name}.x": 0, f"{node.name}.w": node.channels} if node.weighted else {}
        found[f"{node.name}.y"] = 0
    return found


def given_quantizer(
    record: Record, name: str, bits: int, row: int, stored_bits: int = 0
) -> tuple[Setting, Grid] | None:
    """The target's quantizer at this place, as it was for one batch. None if it has none that makes sense."""
    numbers, scale, zero_point = (record.reported(f"{name}_{part}") for part in ("scheme", "scale", "zero_point"))
    setting = None if numbers is None else Setting.read(numbers, bits) or Setting.read(numbers, stored_bits or bits)
    if setting is None or scale is None or zero_point is None:
        return None
    fallback = {
        "scale": Expected.exact(np.ones_like(f32(scale[row]))),
        "zero_point": Expected.exact(np.zeros_like(scale[row])),
    }
    return setting, usable_grid(setting, fallback, np.asarray(scale[row]), np.asarray(zero_point[row]))


def held_quantizers(
    record: Record, settings: Mapping[str, Setting], ranges: Ranges, bits: int | None = None
) -> Outputs:
    """The parameters of the activations' observers. The op does not ask how they came about, only that they suit."""
    outputs: Outputs = {}
    for name, setting in settings.items():
        scale, zero_point = (record.reported(f"{name}_{part}") for part in ("scale", "zero_point"))
        tracking = TRACKING[setting.tracking]
        if not name.endswith(".w") and tracking != "learned" and scale is not None and zero_point is not None:
            seen = averaged(ranges[name], {"ema": setting.momentum, "fixed": 1.0}.get(tracking, 0.0))
            due = held(scale, zero_point, (setting.qmin, setting.qmax), seen, bits)
            outputs |= {f"{record.stage}/{name}_{part}": expected for part, expected in due.items()}
    return outputs


def given_model(model: list[Node], record: Record, bits: int, batches: Array) -> Trained:
    """It may have taken the `batches` in training mode, or been calibrated on them in evaluation mode."""
    trained = Trained(folded=bool(record.reported("folded")), integer_bias=bool(record.reported("integer_bias")))
    for name in places(model):
        if quantizer := given_quantizer(record, name, bits, -1, stored_bits=8):
            trained.settings[name], trained.grids[name] = quantizer
    for node in model:
        if node.batch_norm:
            trained.statistics[node.name] = Statistics(
                *(
                    Bounded.exact(_statistic(node, part, record)[:, None, None])
                    for part in ("running_mean", "running_var")
                )
            )
    passes = [(batch, training) for training in (True, False) for batch in batches]
    return replace(trained, ranges=functools.cache(lambda: float_passes(model, passes, trained.grids)[0]))


def _statistic(node: Node, part: str, record: Record) -> Array:
    reported = record.reported(f"{node.name}.{part}")
    return node.tensors[part] if reported is None else np.asarray(reported[-1])


def described_state(outputs: Outputs, rows: slice) -> dict[str, Array]:
    """The quantizers and statistics among a simulation's outputs, as a target would describe them."""
    stacked = ("_scale", "_zero_point", "running_mean", "running_var")
    return {
        name: item.value[rows] if name.endswith(stacked) else item.value
        for name, item in outputs.items()
        if name.endswith((*stacked, "_scheme"))
    }


def quantized_layers(model: list[Node], quantizers: set[str], record: Record, rules: Rules) -> Outputs:
    """Each weighted layer is due to be quantized. The target's word counts only if its quantizers bear it out."""
    on_grid, outputs = f"{INPUT}.y" in quantizers, {}
    for node in model:
        if node.weighted:
            has_input = on_grid or f"{node.name}.x" in quantizers or node not in rules[on_grid_inputs](model)
            borne_out = has_input and f"{node.name}.w" in quantizers
            empty_word = record.reported(f"{node.name}.quantized") and not borne_out
            refuted = Expected.exact(f32(np.nan), basis="its input or its weights have no usable quantizer")
            outputs[f"{record.stage}/{node.name}.quantized"] = refuted if empty_word else flag(True)
        on_grid = f"{node.name}.y" in quantizers or (on_grid and node.rearranges)
    return outputs
