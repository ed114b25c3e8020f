"""A worker's transcript as a tree of statements, and the statements that one output needs."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

VARIABLE = re.compile(r"\b_v\d+\b")


@dataclass(eq=False)
class Statement:
    #: `data`, `definition`, `value`, `call`, `effect` or `return`; or, with a body, `with` or `function`.
    kind: str
    variable: str
    code: str
    #: It ran while the adapter started, before the case.
    setup: bool = False
    body: list["Statement"] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)

    @property
    def uses(self) -> list[str]:
        return VARIABLE.findall(self.code)


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        yield from walk(statement.body)


class Transcript:
    def __init__(self, log: str) -> None:
        self.statements: list[Statement] = []
        #: Each import, with the name that it binds. One that is made for its effect has none.
        self.imports: dict[str, str] = {}
        self.hints: dict[str, str] = {}
        self.inputs: list[str] = []
        self.outputs: dict[str, str] = {}
        #: The call that raised; or else the latest, which is the one that crashed if there are no outputs.
        self.last: Statement | None = None
        entries = [json.loads(line) for line in log.splitlines()]
        same = {variable: code for kind, variable, code in entries if kind == "same"}

        def resolved(code: str) -> str:
            return VARIABLE.sub(lambda match: resolved(same[match[0]]) if match[0] in same else match[0], code)

        blocks, setup = [Statement("", "", "", body=self.statements)], True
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
                blocks.append(next(statement for statement in walk(self.statements) if statement.variable == variable))
            elif kind == "parameter":
                blocks[-1].parameters.append(variable)
                self.hints[variable] = code
            elif kind == "raised":
                raised = next(statement for statement in walk(self.statements) if statement.variable == variable)
            elif kind == "end":
                blocks.pop()
            elif variable not in same:
                statement = Statement(kind, variable, resolved(code), setup)
                (self.statements if kind in ("data", "definition") else blocks[-1].body).append(statement)
                blocks += [statement] * (kind == "with")
                if kind in ("call", "effect", "value") and all(block.kind != "function" for block in blocks):
                    self.last = statement
        self.last = raised or self.last

    def keep(self, goal: str, lean: bool) -> None:
        """Drop the statements that the code `goal` does not need.

        Which calls have effects is not known. A `lean` script assumes that only those do whose result the adapter
        ignored, and that neither the adapter's start nor what follows the goal matters.
        """
        everything = list(walk(self.statements))
        needed = set(VARIABLE.findall(goal))
        if lean:
            end = max((at for at, statement in enumerate(everything) if statement.variable in needed), default=0)
            effects = [
                statement for statement in everything[:end] if statement.kind == "effect" and not statement.setup
            ]
            effects = [statement for statement in effects if not _only_names_a_scratch_file(statement, everything)]
        else:
            effects = [statement for statement in everything if statement.kind in ("call", "effect")]
        needed |= {statement.variable for statement in effects}
        blocks = [
            statement
            for statement in everything
            if statement.kind == "with" and not (lean and _is_scratch(statement, everything))
        ]
        while True:
            wanted = {name for statement in everything if statement.variable in needed for name in _needs(statement)}
            wanted |= {
                block.variable for block in blocks if any(statement.variable in needed for statement in block.body)
            }
            if wanted <= needed:
                break
            needed |= wanted
        self.statements[:] = _kept(self.statements, needed)


def _needs(statement: Statement) -> list[str]:
    return [*statement.uses, *(inner.variable for inner in statement.body if inner.kind == "return")]


def _is_scratch(statement: Statement, statements: list[Statement]) -> bool:
    """Whether this statement enters a temporary folder."""
    return statement.kind == "with" and any(
        s.variable == statement.code and "TemporaryDirectory(" in s.code for s in statements
    )


def _only_names_a_scratch_file(effect: Statement, statements: list[Statement]) -> bool:
    """Whether this sets an option to a path in a temporary folder, where an adapter has the framework leave proof."""
    paths: set[str] = set()
    for statement in statements[: statements.index(effect)]:
        if _is_scratch(statement, statements) or (
            paths.intersection(statement.uses) and statement.code.startswith(("Path(", "str(", "("))
        ):
            paths.add(statement.variable)
    return bool(paths.intersection(effect.uses)) and isinstance(ast.parse(effect.code).body[0], ast.Assign)


def _kept(statements: list[Statement], needed: set[str]) -> list[Statement]:
    kept: list[Statement] = []
    for statement in statements:
        statement.body = _kept(statement.body, needed)
        kept += [statement] if statement.variable in needed else statement.body * (statement.kind == "with")
    return kept
