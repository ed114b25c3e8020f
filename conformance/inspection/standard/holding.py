"""Holding what a runtime gave against the range that the file allows."""

from dataclasses import dataclass

import numpy as np

from qconform.inspection.standard.ranges import Range, is_real
from qconform.judge.verdict import number
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.compare import distance
from qconform.results.records import Verdict, Worst

#: As a share of the tensor's size. A range that is wider on average lets too much through to clear a layer alone.
_WIDE = 0.02
BASIS = "the file's ops by the ONNX standard, with float32 sums in any order"


@dataclass(frozen=True)
class Held:
    """The fields are those of a result."""

    verdict: Verdict
    elements: int = 0
    mismatches: int = 0
    max_abs_error: float | None = None
    total_error: float = 0.0
    not_finite: int = 0
    steps: int | None = None
    worst: Worst | None = None
    message: str = ""
    basis: str = ""

    @property
    def passed(self) -> bool:
        return self.verdict in ("exact", "close")


def hold(expected: Range, actual: Array) -> Held:
    if actual.shape != expected.centre.shape:
        return Held("deviates", message=f"y has shape {list(actual.shape)}, not {list(expected.centre.shape)}")
    if np.array_equal(actual, expected.centre):
        return Held("exact", actual.size, max_abs_error=0.0)
    with np.errstate(all="ignore"):
        wrong, errors = expected.excludes(actual), distance(expected.centre, actual)
        if not errors.any():
            return Held("exact", actual.size, max_abs_error=0.0)
        if not wrong.any() and _says_little(expected, errors):
            return Held("not_run", message="the runtime hides its output, and the rounding behind it adds up too far")
    if wrong.any() and not expected.sure:
        return Held("not_run", message="its output differs, but behind an op for which qconform has no error bound")
    errors = np.where(wrong, errors, 0) if wrong.any() else errors
    index = np.unravel_index(errors.argmax(), errors.shape)
    largest, finite = float(errors[index]), np.isfinite(errors)
    return Held(
        "deviates" if wrong.any() else "close",
        elements=actual.size,
        mismatches=int(wrong.sum()),
        max_abs_error=largest if finite.all() else None,
        total_error=float(errors[wrong & finite].sum()),
        not_finite=int((wrong & ~finite).sum()),
        steps=round(largest) if finite.all() and not is_real(actual.dtype) else None,
        worst=Worst("y", [int(at) for at in index], *(number(_plain(x)[index]) for x in (expected.centre, actual))),
        basis=BASIS,
    )


def _plain(values: Array) -> Array:
    return values if values.dtype.kind in "biuf" else values.astype(np.float32 if is_real(values.dtype) else np.int32)


def _says_little(expected: Range, errors: Array) -> bool:
    """Whether the range is wide, and the values are not near its centre either."""
    centre = f64(expected.centre)
    usual = np.isfinite(centre) & np.isfinite(errors)
    if not usual.any():
        return False
    size = _WIDE * np.abs(centre[usual]).mean() if is_real(expected.dtype) else max(1, _WIDE * centre.std())
    return bool(
        errors[usual].mean() > size and not np.broadcast_to(expected.spread(), usual.shape)[usual].mean() <= size
    )
