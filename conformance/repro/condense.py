"""From a transcript to code as a person would write it: few variables, with names that say something."""

import ast
import builtins
import keyword
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from qconform.repro.excerpt import Excerpt
from qconform.repro.layout import WIDTH, wrapped
from qconform.repro.transcript import VARIABLE, Statement, Transcript, walk

_COMPUTED = ("call", "value")
#: An array whose literal is longer than this gets a line of its own.
_SHORT_DATA = 34
#: A call up to this long goes into its use even if that has to be broken into lines.
_SHORT_CALL = 66


def variable_for(output: str) -> str:
    name = re.sub(r"\W+|^(?=\d)", "_", output)
    return f"{name}_" if keyword.iskeyword(name) or name in dir(builtins) else name


def condense(transcript: Transcript, output: str | None, lean: bool, excerpt: Excerpt) -> list[str]:
    """Lines that compute `output`, as a variable of that name, or without one end in the last call.

    The imports, and the adapter's own classes where the framework was handed one, are added to `excerpt`.
    """
    if output is not None:
        transcript.statements.append(goal := Statement("output", "_v0000", transcript.outputs[output]))
    else:
        goal = transcript.last or Statement("effect", "", "")
        goal.kind = "effect"
    transcript.keep(goal.variable, lean)
    statements = transcript.statements
    statements.sort(key=lambda statement: statement.kind not in ("data", "definition"))
    names = {goal.variable: variable_for(output)} if output else {}
    for statement in [statement for statement in statements if statement.kind == "definition"]:
        name, _, path = statement.code.partition(" ")
        names[statement.variable] = excerpt.include(Path(path), name)
        statements.remove(statement)
    if lean:
        _drop_last_copies(statements, goal)
    _inline(statements, statements, transcript.hints, transcript.inputs)

    text = "\n".join(statement.code for statement in walk(statements) if statement.kind != "function")
    mentioned = set(re.findall(r"(?<![\w.'])[A-Za-z_]\w*(?![\w=])", text))
    excerpt.imports |= {line for line, name in transcript.imports.items() if not name or name in mentioned}
    bound = re.findall(r"(?:import|as|^class|^def) (\w+)", "\n".join([*excerpt.imports, *excerpt.definitions]), re.M)
    taken = {*bound, *names.values(), *dir(builtins), *keyword.kwlist, "np", "os"}
    used = Counter(name for statement in walk(statements) for name in statement.uses)
    for statement in walk(statements):
        for variable in [statement.variable, *statement.parameters]:
            if variable not in names and (used[variable] or variable in statement.parameters):
                names[variable] = _fresh(transcript.hints.get(variable) or _guess(statement, text), taken)
    return list(_lines(statements, names, ""))


def _drop_last_copies(statements: list[Statement], goal: Statement) -> None:
    """An adapter copies what it reads, in case the framework writes there again. After the last effect it cannot.

    The type in which the answer travels does not matter either.
    """
    passed_on = {goal.variable}
    for statement in reversed(list(walk(statements))):
        if statement.kind == "effect":
            return
        statement.code = re.sub(r"^(_v\d+)\.(copy\(\)|to\('cpu', copy=True\))$", r"\1", statement.code)
        if statement.variable in passed_on and (
            plain := re.fullmatch(r"(_v\d+(?:\[\d+])?)(\.astype\(.*|(\.transpose\(.*))?", statement.code)
        ):
            statement.code = plain[1] + (plain[3] or "")
            passed_on.add(plain[1])


def _inline(
    statements: list[Statement], everything: list[Statement], hints: dict[str, str], inputs: Collection[str]
) -> None:
    """Move each value that is used once into its use, if that fits on a line and no effect lies between them."""
    for statement in list(statements):
        _inline(statement.body, everything, hints, inputs)
        users = [other for other in walk(everything) for name in other.uses if name == statement.variable]
        later = statements[statements.index(statement) + 1 :]
        if statement.kind == "data":
            fits = (
                len(users) == 1 and len(statement.code) <= _SHORT_DATA and hints.get(statement.variable) not in inputs
            )
        elif (
            statement.kind not in _COMPUTED
            or len(users) != 1
            or users[0] not in later
            or any(_may_affect(other, statement) for other in later[: later.index(users[0])])
        ):
            fits = False
        else:
            length = len(statement.code) + len(users[0].code)
            fits = users[0].code == statement.variable or length <= (60 if statement.variable in hints else WIDTH - 16)
            fits |= statement.variable not in hints and len(statement.code) <= _SHORT_CALL
        if fits:
            code = statement.code
            merged = VARIABLE.sub(lambda m: f"({code})" if m[0] == statement.variable else m[0], users[0].code)  # noqa: B023
            users[0].code = ast.unparse(ast.parse(merged))
            statements.remove(statement)


def _may_affect(other: Statement, statement: Statement) -> bool:
    sets_an_option = other.kind == "effect" and re.match(r"_v\d+\.\w+ = ", other.code)
    return other.kind not in _COMPUTED and not (sets_an_option and not statement.uses)


def _guess(statement: Statement, text: str) -> str:
    """A name for a value that the adapter gave none: the keyword that it is passed as, or what made it."""
    if passed := re.search(rf"(\w+)={statement.variable}[,)]", text):
        return passed[1]
    if statement.kind in ("data", "function"):
        return "values" if statement.kind == "data" else statement.code.replace("<lambda>", "function")
    node = ast.parse(statement.code, mode="eval").body
    made = re.findall(r"[A-Za-z]\w*", ast.unparse(node.func if isinstance(node, ast.Call) else node))
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r"(?<=[a-z])T$", "", made[-1] if made else "")).lower()
    words = re.sub(r"^((make|create|get|from|to|convert|as)_)+|_$", "", words)
    if words == "numpy":
        return "tensor" if "from_" in statement.code else "array"
    return "value" if re.fullmatch(r"(v\d+)?", words) else words


def _fresh(wanted: str, taken: set[str]) -> str:
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}{'_' * wanted[-1].isdigit()}{number}"
    taken.add(name)
    return name


def _lines(statements: list[Statement], names: dict[str, str], indent: str) -> Iterator[str]:
    for statement in statements:
        code, name = VARIABLE.sub(lambda match: names[match[0]], statement.code), names.get(statement.variable)
        if statement.kind == "function":
            yield ""
            yield f"{indent}def {name}({', '.join(map(names.__getitem__, statement.parameters)) or '*arguments'}):"
        elif statement.kind == "with":
            yield f"{indent}with {code}{f' as {name}' if name else ''}:"
        else:
            yield wrapped(
                f"return {code}" if statement.kind == "return" else f"{name} = {code}" if name else code, indent
            )
        if statement.kind in ("function", "with"):
            yield from list(_lines(statement.body, names, indent + "    ")) or [f"{indent}    pass"]
            yield from [""] * (statement.kind == "function")
