"""Making a case smaller while something stays true of it."""

from collections.abc import Callable, Iterator

import numpy as np

from qconform.reference.core.arguments import InvalidArgument
from qconform.reference.core.registry import Arguments
from qconform.spec.case import Prepared

_TRIALS = 400


def shrink(prepared: Prepared, still_holds: Callable[[Prepared], bool]) -> Prepared:
    """Cut the tensors down greedily. Knows nothing of any op: what the reference refuses is simply not tried."""
    trials = 0
    while True:
        for arguments in _smaller(prepared):
            try:
                candidate = prepared.case.given(arguments)
            except InvalidArgument:
                continue
            trials += 1
            if trials > _TRIALS:
                return prepared
            if still_holds(candidate):
                prepared = candidate
                break
        else:
            return prepared


def _parts(size: int) -> Iterator[list[int]]:
    """The indices to keep: halves first, then all but one of ever smaller blocks."""
    block = size
    while block > 1:
        block = (block + 1) // 2
        if size > 16 * block:
            return
        yield from ([*range(start), *range(start + block, size)] for start in reversed(range(0, size, block)))


def _smaller(prepared: Prepared) -> Iterator[Arguments]:
    """Cut dimensions of equal size together, as channels must be cut, and each on its own."""
    arguments = prepared.arguments
    shapes = {name: values.shape for name, values in prepared.inputs.items()}
    lists = {name: (len(value),) for name, value in prepared.params.items() if isinstance(value, list)}
    by_size: dict[int, list[tuple[str, int]]] = {}
    for name, shape in (shapes | lists).items():
        for axis, size in enumerate(shape):
            by_size.setdefault(size, []).append((name, axis))
    groups = [(size, places) for size, places in sorted(by_size.items(), reverse=True) if size > 1]
    for size, places in list(groups):
        tensors = [place for place in places if place[0] in shapes]
        same_axis = [[other for other in tensors if other[1] == axis] for axis in sorted({a for _, a in tensors})]
        for subset in (tensors, *same_axis, *([place] for place in tensors)):
            if subset and (size, subset) not in groups:
                groups.append((size, subset))
    cuts = [(len(kept) / size, kept, places) for size, places in groups for kept in _parts(size)]
    for _, kept, places in sorted(cuts, key=lambda cut: round(cut[0], 1)):
        smaller = dict(arguments)
        for name, axis in places:
            smaller[name] = [smaller[name][i] for i in kept] if name in lists else np.take(smaller[name], kept, axis)
        yield smaller
