"""Remembering the stages of a workflow. A search changes one step at a time, and most steps concern one stage."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar, cast

from qconform.reference.core.rules import Rules, Step

Outcome = TypeVar("Outcome")
_Asked = dict[Step[Any], Callable[..., Any]]
_KEPT = 12
_local = threading.local()


class _Noting(Rules):
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self.asked: _Asked = {}

    def __getitem__(self, step: Step[Any]) -> Any:
        return self.asked.setdefault(step, self._rules[step])


def recalled(stage: str, given: tuple[object, ...], rules: Rules, compute: Callable[[Rules], Outcome]) -> Outcome:
    """What `compute` gave before for these very objects, if `rules` agree on each step that it asked about.

    The steps are compared in the order in which it asked, so `rules` are consulted just as if it had run.
    """
    recent: deque[tuple[str, tuple[object, ...], _Asked, object]] = vars(_local).setdefault(
        "recent", deque(maxlen=_KEPT)
    )
    for index, (name, objects, asked, outcome) in enumerate(recent):
        same = name == stage and all(old is new for old, new in zip(objects, given, strict=True))
        if same and all(rules[step] is form for step, form in asked.items()):
            del recent[index]
            recent.append((name, objects, asked, outcome))
            return cast(Outcome, outcome)
    noting = _Noting(rules)
    outcome = compute(noting)
    recent.append((stage, given, noting.asked, outcome))
    return outcome
