"""Which job runs which case.

A job pays seconds to import a framework, and some more to learn an op's dialect. So it gets a whole framework, with
the cases in the order of their ops. Only when none is left does it take over the later half of another job's cases.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from qconform.spec.case import Case
from qconform.targets.manifest import Framework, Target

#: So many waiting cases are worth another import of their framework at once.
_MANY = 200


@dataclass(eq=False)
class Share:
    """The cases that one job has yet to run on one framework."""

    framework: Framework
    cases: deque[Case] = field(default_factory=deque)
    #: Cases of ops and formats that no chosen variant has. They take no time, so no other job is drawn in for them.
    lacking: deque[Case] = field(default_factory=deque)


class Schedule:
    """Any thread may call its methods."""

    def __init__(self, cases: Sequence[Case], targets: Sequence[Target]) -> None:
        ops = {op: place for place, op in enumerate(dict.fromkeys(case.op for case in cases))}
        ordered = sorted(cases, key=lambda case: ops[case.op])
        variants: dict[Framework, list[Target]] = {}
        for target in targets:
            variants.setdefault(target.framework, []).append(target)
        self._unclaimed: deque[Share] = deque()
        for framework in sorted(variants, key=lambda framework: -len(variants[framework])):
            self._unclaimed.append(share := Share(framework))
            for case in ordered:
                is_lacked = all(target.lacks(case.op, case.params) for target in variants[framework])
                (share.lacking if is_lacked else share.cases).append(case)
        self._claimed: list[Share] = []
        #: When each framework's first import ended, and how long it took.
        self._imports: dict[Framework, tuple[float, float]] = {}
        self._changed = threading.Condition()

    def next_share(self) -> Share | None:
        """Work on another framework, for a job that has none. None if the other jobs finish it first."""
        with self._changed:
            share = self._unclaimed.popleft() if self._unclaimed else self._join()
            if share:
                self._claimed.append(share)
            return share

    def _join(self) -> Share | None:
        """Before a job imports a framework for a few cases, it gives the other job as long as that would take."""
        idle_since = time.monotonic()

        def due(share: Share) -> float:
            ended, seconds = self._imports.get(share.framework, (math.inf, 0.0))
            return idle_since if len(share.cases) >= _MANY else max(idle_since, ended) + seconds

        while busy := [share for share in self._claimed if share.cases]:
            first = min(busy, key=lambda share: (due(share), -len(share.cases)))
            if (delay := due(first) - time.monotonic()) <= 0:
                return Share(first.framework, _later_half(first.cases))
            self._changed.wait(min(delay, threading.TIMEOUT_MAX))
        return None

    def imported(self, framework: Framework, seconds: float) -> None:
        with self._changed:
            self._imports.setdefault(framework, (time.monotonic(), seconds))
            self._changed.notify_all()

    def next_case(self, share: Share) -> Case | None:
        """The next case of this share or, after its last, of another on the same framework."""
        with self._changed:
            if share.lacking:
                return share.lacking.popleft()
            if not share.cases:
                alike = (other.cases for other in self._claimed if other.framework is share.framework)
                share.cases = _later_half(max(alike, key=len))
            case = share.cases.popleft() if share.cases else None
            if not share.cases:
                self._changed.notify_all()
            return case

    def cancel(self) -> None:
        with self._changed:
            self._unclaimed.clear()
            for share in self._claimed:
                share.cases.clear()
                share.lacking.clear()
            self._changed.notify_all()


def _later_half(cases: deque[Case]) -> deque[Case]:
    return deque(reversed([cases.pop() for _ in range(math.ceil(len(cases) / 2))]))
