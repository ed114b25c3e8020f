"""A worker's transcript as a tree of steps, and the steps that one output needs."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

VARIABLE = re.compile(r"\b_v\d+\b")


@dataclass(eq=False)
class Step:
    #: `data`, `definition`, `value`, `call`, `effect` or `return`; or, with a body, `with` or `function`.
    kind: str
    variable: str
    code: str
    #: It ran while the adapter started, before the case.
    setup: bool = False
    body: list["Step"] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)

    @property
    def uses(self) -> list[str]:
        return VARIABLE.findall(self.code)


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from walk(step.body)


class Transcript:
    def __init__(self, log: str) -> None:
        self.steps: list[Step] = []
        #: Each import, with the name that it binds. One that is made for its effect has none.
        self.imports: dict[str, str] = {}
        self.hints: dict[str, str] = {}
        self.inputs: list[str] = []
        self.outputs: dict[str, str] = {}
        #: The call that raised; or else the latest, which is the one that crashed if there are no outputs.
        self.last: Step | None = None
        entries = [json.loads(line) for line in log.splitlines()]
        same = {variable: code for kind, variable, code in entries if kind == "same"}

        def resolved(code: str) -> str:
            return VARIABLE.sub(lambda match: resolved(same[match[0]]) if match[0] in same else match[0], code)

        blocks, setup = [Step("", "", "", body=self.steps)], True
        raised = None
        for kind, variable, code in entries:
            if kind == "begin":
                setup, self.inputs = False, code.split()
            elif kind in ("import", "effect-import"):
                self.imports[code] = self.imports.get(code, variable.partition(".")[0]) * (kind == "import")
            elif kind == "hint":
                self.hints |= {resolved(variable): code.strip("_")} if code.strip("_") else {}
            elif kind == "output":
                self.outputs[variable] = resolved(code)
            elif kind == "body":
                blocks.append(next(step for step in walk(self.steps) if step.variable == variable))
            elif kind == "parameter":
                blocks[-1].parameters.append(variable)
                self.hints[variable] = code
            elif kind == "raised":
                raised = next(step for step in walk(self.steps) if step.variable == variable)
            elif kind == "end":
                blocks.pop()
            elif variable not in same:
                step = Step(kind, variable, resolved(code), setup)
                (self.steps if kind in ("data", "definition") else blocks[-1].body).append(step)
                blocks += [step] * (kind == "with")
                if kind in ("call", "effect", "value") and all(block.kind != "function" for block in blocks):
                    self.last = step
        self.last = raised or self.last

    def keep(self, goal: str, lean: bool) -> None:
        """Drop the steps that the code `goal` does not need.

        Which calls have effects is not known. A `lean` script assumes that only those do whose result the adapter
        ignored, and that neither the adapter's start nor what follows the goal matters.
        """
        everything = list(walk(self.steps))
        needed = set(VARIABLE.findall(goal))
        if lean:
            end = max((at for at, step in enumerate(everything) if step.variable in needed), default=0)
            effects = [step for step in everything[:end] if step.kind == "effect" and not step.setup]
            effects = [step for step in effects if not _only_names_a_scratch_file(step, everything)]
        else:
            effects = [step for step in everything if step.kind in ("call", "effect")]
        needed |= {step.variable for step in effects}
        blocks = [step for step in everything if step.kind == "with" and not (lean and _is_scratch(step, everything))]
        while True:
            wanted = {name for step in everything if step.variable in needed for name in _needs(step)}
            wanted |= {block.variable for block in blocks if any(step.variable in needed for step in block.body)}
            if wanted <= needed:
                break
            needed |= wanted
        self.steps[:] = _kept(self.steps, needed)


def _needs(step: Step) -> list[str]:
    return [*step.uses, *(inner.variable for inner in step.body if inner.kind == "return")]


def _is_scratch(step: Step, steps: list[Step]) -> bool:
    """Whether this step enters a temporary folder."""
    return step.kind == "with" and any(s.variable == step.code and "TemporaryDirectory(" in s.code for s in steps)


def _only_names_a_scratch_file(effect: Step, steps: list[Step]) -> bool:
    """Whether this sets an option to a path in a temporary folder, where an adapter has the framework leave proof."""
    paths: set[str] = set()
    for step in steps[: steps.index(effect)]:
        if _is_scratch(step, steps) or (paths.intersection(step.uses) and step.code.startswith(("Path(", "str(", "("))):
            paths.add(step.variable)
    return bool(paths.intersection(effect.uses)) and isinstance(ast.parse(effect.code).body[0], ast.Assign)


def _kept(steps: list[Step], needed: set[str]) -> list[Step]:
    kept: list[Step] = []
    for step in steps:
        step.body = _kept(step.body, needed)
        kept += [step] if step.variable in needed else step.body * (step.kind == "with")
    return kept
