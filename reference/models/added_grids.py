"""Quantizers that a converted model has, and the trained one had not."""

from qconform.reference.conventions.models.converting import converted_range
from qconform.reference.conventions.observers.tracking import average_start
from qconform.reference.core.rules import Rules, Step
from qconform.reference.models.free_grids import averaged, held
from qconform.reference.models.quantizer import usable_grid
from qconform.reference.models.record import Record
from qconform.reference.models.simulation import Trained
from qconform.reference.tensors.grid import Grid


@Step
def added_grid(name: str, trained: Trained, record: Record, rules: Rules) -> Grid | None:
    """The grid at a place where only the target has one. With none, what it reported there is a miss."""
    return None


@added_grid.convention("conversion-adds-quantizers", redefines=True)
def _added(name: str, trained: Trained, record: Record, rules: Rules) -> Grid | None:
    """The converted model quantizes tensors that training left in float, so it rounds and clips where training did
    not. Each added grid is within one bit of a range that its tensor had in training."""
    scale, zero_point = (record.reported(f"{name}_{part}") for part in ("scale", "zero_point"))
    setting = next((item for key, item in trained.settings.items() if not key.endswith(".w")), None)
    if setting is None or scale is None or zero_point is None:
        return None
    seen = averaged(trained.ranges()[name], setting.momentum, [rules[average_start]])
    due = held(scale.reshape(()), zero_point.reshape(()), (setting.qmin, setting.qmax), seen)
    grid = usable_grid(setting, due, *(record.add(f"{name}_{part}", item) for part, item in due.items()))
    return rules[converted_range](grid)
