"""The result of a comparison, and its file."""

import math
import os
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from qconform.adapters.live.contract import Unmatched
from qconform.base import files
from qconform.base.errors import UserError, unknown

FORMAT = 1
#: Rounding to 8 bits leaves 30 to 45 dB. Below this, more than a tenth of the amplitude is error.
SUSPECT_BELOW = 20.0

Mode = Literal["weights", "activations", "shadow"]


class Row(Struct, frozen=True, kw_only=True):
    """One weight or output, over all calls and batches."""

    #: The layer, and which of its tensors: `fc.weight`, `conv`, `lstm[1][0]`.
    name: str
    layer: str
    kind: str
    #: What it was compared with. There are several for a fused layer.
    float_layers: tuple[str, ...]
    elements: int
    #: In decibels.
    sqnr: float
    #: In shadow mode: the same with the float model's input, which no fault in an earlier layer can reach.
    sqnr_alone: float | None
    #: In shadow mode: how much of the float model's signal was left in the input that it really got.
    input_sqnr: float | None
    max_abs_error: float
    cosine: float
    #: The share of values beyond the quantizer's range. None where there is no fixed range.
    clipped: float | None
    #: The scale of the grid that the values lie on; with one a channel, the largest. None where there is no such grid.
    step: float | None


def score(row: Row) -> float:
    """The figure that a row is judged by: its lower SQNR, except that a spoiled input excuses it. NaN is the worst."""
    real, alone = (
        -math.inf if value is not None and math.isnan(value) else value for value in (row.sqnr, row.sqnr_alone)
    )
    spoiled = row.input_sqnr is not None and not row.input_sqnr >= SUSPECT_BELOW
    return min(value for value in (None if spoiled else real, alone) if value is not None)


class Comparison(Struct, frozen=True):
    """How far a quantized model is from its float original. Print it for a table."""

    mode: Mode
    framework: str
    batches: int
    #: In the order that the layers run, or for weights are declared.
    rows: tuple[Row, ...]
    unmatched: tuple[Unmatched, ...]
    notes: tuple[str, ...]

    def __getitem__(self, name: str) -> Row:
        """The row of this name, or the only row of the layer of this name."""
        found = [row for row in self.rows if row.name == name] or [row for row in self.rows if row.layer == name]
        if len(found) == 1:
            return found[0]
        if found:
            raise KeyError(f"{name!r} has several rows; choose from {', '.join(row.name for row in found)}")
        reasons = [f"{name!r} was not compared: {entry.reason}" for entry in self.unmatched if entry.layer == name]
        raise KeyError(reasons[0] if reasons else unknown("row", name, (row.name for row in self.rows)))

    #: Or Python would iterate by asking for rows 0, 1 and so on.
    __iter__ = None

    def suspects(self, below: float = SUSPECT_BELOW) -> list[Row]:
        """The rows with an SQNR under `below` decibels, the worst first.

        In shadow mode both SQNRs count, but only `sqnr_alone` where earlier layers have spoiled the input.
        """
        if not self.rows:
            raise ValueError("nothing was compared, so no layer is cleared; see `unmatched`")
        return sorted((row for row in self.rows if score(row) < below), key=score)

    def __str__(self) -> str:
        from qconform.live.display import table

        return table(self)

    __repr__ = __str__

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """Strict JSON, which is also written to `path` if there is one."""
        document = _spelled({"format": FORMAT, **msgspec.to_builtins(self)})
        return _written(msgspec.json.format(msgspec.json.encode(document)).decode() + "\n", path)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """A page that needs no other file, which is also written to `path` if there is one."""
        from qconform.live.display import page

        return _written(page(self), path)

    @classmethod
    def from_json(cls, path: str | os.PathLike[str]) -> "Comparison":
        """Read a file that `to_json` wrote."""
        try:
            document = files.read_json(Path(path), "write it again with to_json")
            files.check_format(Path(path), document, FORMAT)
            return files.convert(path, document, cls)
        except UserError as error:
            raise ValueError(str(error)) from None


def _spelled(value: Any) -> Any:
    """With NaN and the infinities as strings, since JSON has no such numbers."""
    if isinstance(value, dict):
        return {key: _spelled(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spelled(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _written(text: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        try:
            files.make_folder(Path(path).parent)
            files.write_whole(Path(path), text.encode())
        except UserError as error:
            raise OSError(str(error)) from None
    return text
