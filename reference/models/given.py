"""A trained model as a target describes it, for the ops that judge what comes after."""

import numpy as np

from qconform.reference.batch_norm import Statistics
from qconform.reference.bounded import Bounded
from qconform.reference.conventions.preparing import output_needs_quantizer
from qconform.reference.expected import Expected, Outputs
from qconform.reference.floats import Array, f32
from qconform.reference.grid import Grid
from qconform.reference.models.description import INPUT, Node
from qconform.reference.models.quantizer import Setting, usable_grid
from qconform.reference.models.record import Record, flag
from qconform.reference.models.simulation import Trained
from qconform.reference.rules import Rules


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
    fallback = {"scale": Expected(np.ones_like(f32(scale[row]))), "zero_point": Expected(np.zeros_like(scale[row]))}
    return setting, usable_grid(setting, fallback, np.asarray(scale[row]), np.asarray(zero_point[row]))


def given_model(model: list[Node], record: Record, bits: int) -> Trained:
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
    return trained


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
            borne_out = (on_grid or f"{node.name}.x" in quantizers) and f"{node.name}.w" in quantizers
            empty_word = record.reported(f"{node.name}.quantized") and not borne_out
            refuted = Expected(f32(np.nan), basis="its input or its weights have no usable quantizer")
            outputs[f"{record.stage}/{node.name}.quantized"] = refuted if empty_word else flag(True)
        on_grid = f"{node.name}.y" in quantizers or (
            on_grid if node.rearranges else not rules[output_needs_quantizer](node)
        )
    return outputs
