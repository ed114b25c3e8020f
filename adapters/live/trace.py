"""Running a model once, and keeping what chosen modules took and gave."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from qconform.adapters.live.contract import Arguments
from qconform.adapters.live.modules import CALL, Modules
from qconform.adapters.live.nests import copied, copied_leaves, leaves


@dataclass(eq=False)
class Call:
    module: Any
    method: str
    inputs: Arguments
    outputs: dict[str, Any] = field(default_factory=dict)
    #: The calls of vacated modules that its output then passed through: the layers that were fused into it.
    followers: list[Call] = field(default_factory=list)
    #: The calls that made its first input: a layer, and the submodules that end with it.
    sources: list[Call] = field(default_factory=list)
    #: Whether it was given nothing but inputs of the model.
    is_first: bool = False


class _Recorder:
    def __init__(self, kit: Modules, batch: Arguments, vacated: Collection[int]) -> None:
        self.tensors = kit.tensors
        self.vacated = vacated
        self.given = {id(leaf) for leaf in leaves(self.tensors, batch).values()}
        self.finished: list[Call] = []
        self.open: list[tuple[Call, int]] = []
        # By the id of an output. Holding the output keeps that id from being used again.
        self.makers: dict[int, tuple[Any, list[Call]]] = {}

    def enter(self, module: Any, method: str, arguments: Arguments) -> None:
        call = Call(module, method, copied(self.tensors, arguments))
        taken = [id(leaf) for leaf in leaves(self.tensors, arguments).values()]
        call.is_first = self.given.issuperset(taken)
        if taken and taken[0] in self.makers:
            call.sources = self.makers[taken[0]][1]
        for source in call.sources if id(module) in self.vacated else ():
            source.followers.append(call)
        self.open.append((call, len(self.finished)))

    def leave(self, output: Any) -> None:
        call, start = self.open.pop()
        call.outputs = copied_leaves(self.tensors, output)
        inside = [maker for maker in self.makers.get(id(output), (None, []))[1] if maker in self.finished[start:]]
        self.makers[id(output)] = (output, call.sources if id(call.module) in self.vacated else [*inside, call])
        self.finished.append(call)


def trace(kit: Modules, model: Any, batch: Arguments, watched: Iterable[Any], vacated: Collection[int]) -> list[Call]:
    """The calls of the watched modules in the order that they ended, and last that of the model.

    `vacated` has the ids of the modules that fusion has left as identities.
    """
    batch = copied(kit.tensors, batch)
    recorder = _Recorder(kit, batch, vacated)
    with ExitStack() as stack:
        for module in {id(module): module for module in watched if module is not model}.values():
            stack.enter_context(kit.watch(module, functools.partial(recorder.enter, module), recorder.leave))
        recorder.enter(model, CALL, batch)
        recorder.leave(kit.run(model, batch))
    return recorder.finished
