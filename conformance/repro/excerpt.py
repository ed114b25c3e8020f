"""The part of an adapter that one case ran, as code that stands alone.

Taking the adapter's own lines, and not a template, means that a reproducer calls the framework exactly as the
run did, for every op and every adapter.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from qconform.adapters.worker.folders import ADAPTERS

_PACKAGE = "qconform.adapters"
#: Calls that only talk to the harness.
_BOOKKEEPING = re.compile(r"supported_if|implemented_if|needs|since|close_stage|(.+\.)?call\.(using|omit|ran_on)")


class _Simplify(ast.NodeTransformer):
    """Drop what did not run, what only the harness needs, and the annotations."""

    def __init__(self, executed: set[int]) -> None:
        self._executed = executed
        self._pruning = False  # at the top level, since shared modules are imported before tracing starts

    def _ran(self, node: ast.stmt) -> bool:
        return not self._executed.isdisjoint(range(node.lineno, (node.end_lineno or node.lineno) + 1))

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        kept: list[ast.stmt] = []
        for statement in body:
            if not self._pruning or self._ran(statement) or isinstance(statement, ast.Nonlocal | ast.Global):
                new = self.visit(statement)
                kept += new if isinstance(new, list) else [new] if new else []
        return kept

    def visit_Module(self, node: ast.Module) -> Any:
        node.body = self._block(node.body)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        outer, node.returns = self._pruning, None
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        self._pruning = any(map(self._ran, node.body))  # one that did not run in the worker stays whole
        node.body = self._block(node.body)
        read = {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Load)}
        read |= {name for item in node.body if isinstance(item, ast.Nonlocal | ast.Global) for name in item.names}
        node.body = [statement for statement in node.body if not _is_idle(statement, read)] or [ast.Pass()]
        self._pruning = outer
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        """Methods that never ran go. Annotated fields stay, because a dataclass is made of them."""
        used = (item for item in node.body if not isinstance(item, ast.FunctionDef) or any(map(self._ran, item.body)))
        members = (item if isinstance(item, ast.AnnAssign) else self.visit(item) for item in used)
        node.body = [item for item in members if item] or [ast.Pass()]
        for item in node.body:
            if isinstance(item, ast.AnnAssign):
                item.annotation = ast.Name("object")
        return node

    def visit_If(self, node: ast.If) -> Any:
        taken = [any(map(self._ran, branch)) for branch in (node.body, node.orelse)]
        binds = any(isinstance(part, ast.NamedExpr) for part in ast.walk(node.test))
        node.body, node.orelse = self._block(node.body), self._block(node.orelse)
        if not binds and (not (node.body or node.orelse) or (self._pruning and not taken[0])):
            return node.orelse
        node.body = node.body or [ast.Pass()]
        return node

    def generic_visit(self, node: ast.AST) -> Any:
        super().generic_visit(node)
        if getattr(node, "body", None) == []:
            node.body = [ast.Pass()]  # type: ignore[attr-defined]
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return node.value and ast.Assign([node.target], node.value, lineno=node.lineno)

    def visit_Expr(self, node: ast.Expr) -> Any:
        called = ast.unparse(node.value.func) if isinstance(node.value, ast.Call) else ""
        return None if isinstance(node.value, ast.Constant) or _BOOKKEEPING.fullmatch(called) else node


def _is_idle(statement: ast.stmt, read: set[str]) -> bool:
    """Whether this only computes, with NumPy at most, a name that nothing reads any more."""
    if not isinstance(statement, ast.Assign) or not all(isinstance(name, ast.Name) for name in statement.targets):
        return False
    calls = (ast.unparse(node.func) for node in ast.walk(statement.value) if isinstance(node, ast.Call))
    return read.isdisjoint(_bound_by(statement)) and all(name.startswith("np.") for name in calls)


class _Module:
    def __init__(self, path: Path, executed: set[int]) -> None:
        self.path = path
        self.statements: list[ast.stmt] = _Simplify(executed).visit(ast.parse(path.read_bytes())).body
        #: The names that it imports from adapter modules: the file, and the name there (None: the module itself).
        self.borrowed: dict[str, tuple[Path, str | None]] = {}
        self.bindings: dict[str, list[ast.stmt]] = {}
        self.effects: list[ast.stmt] = []
        for statement in [part for whole in self.statements for part in self._split(whole)]:
            for name in (names := _bound_by(statement)):
                self.bindings.setdefault(name, []).append(statement)
            if not names:
                self.effects.append(statement)

    def _split(self, statement: ast.stmt) -> Iterator[ast.stmt]:
        """One import a name, without those from adapter modules."""
        if isinstance(statement, ast.Import):
            yield from (ast.Import([alias]) for alias in statement.names)
        elif not isinstance(statement, ast.ImportFrom):
            yield statement
        elif (home := self._home(statement)) is None:
            yield from (ast.ImportFrom(statement.module, [alias], 0) for alias in statement.names)
        else:
            for alias in statement.names:
                inner = _file(home / alias.name)
                self.borrowed[alias.asname or alias.name] = (
                    (inner, None) if inner.is_file() else (_file(home), alias.name)
                )

    def _home(self, statement: ast.ImportFrom) -> Path | None:
        module = statement.module or ""
        if statement.level:
            return self.path.parents[statement.level - 1].joinpath(*module.split("."))
        if module == _PACKAGE or module.startswith(f"{_PACKAGE}."):
            return ADAPTERS.joinpath(*module.split(".")[2:])
        return None


def _file(stem: Path) -> Path:
    return stem / "__init__.py" if stem.is_dir() else stem.with_name(f"{stem.name}.py")


def _bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [(alias.asname or alias.name).partition(".")[0] for alias in statement.names]
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


class Excerpt:
    """Gathers definitions, with all that they refer to, into one namespace."""

    def __init__(self, executed: Mapping[str, list[int]]) -> None:
        self._executed = {Path(path).resolve(): set(lines) for path, lines in executed.items()}
        self._modules: dict[Path, _Module] = {}
        self._names: dict[tuple[Path, str], str] = {}
        self._taken: dict[str, object] = {}
        self._done: set[int] = set()
        self.imports: set[str] = set()
        self.definitions: list[str] = []

    def defines(self, path: Path, name: str) -> bool:
        return path.is_file() and name in (self._module(path).bindings | self._module(path).borrowed)

    def include(self, path: Path, name: str) -> str:
        """Add a module's top-level name, and return what it is called in the excerpt."""
        module = self._module(path)
        if name in module.borrowed:
            home, original = module.borrowed[name]
            return self.include(home, original) if original else name
        if name not in module.bindings:
            return name
        if (module.path, name) not in self._names:
            statements = module.bindings[name]
            imported = isinstance(statements[0], ast.Import | ast.ImportFrom)
            plain = isinstance(statements[0], ast.Import) and not statements[0].names[0].asname
            meaning = name if plain else ast.unparse(statements[0]) if imported else (module.path, name)
            local = name
            while self._taken.setdefault(local, meaning) != meaning:
                local += "_"
            self._names[module.path, name] = local
            for statement in statements:
                self._add(module, statement)
        return self._names[module.path, name]

    def _module(self, path: Path) -> _Module:
        resolved = path.resolve()
        if resolved not in self._modules:
            module = self._modules[resolved] = _Module(path, self._executed.get(resolved, set()))
            for statement in module.effects:
                self._add(module, statement)
        return self._modules[resolved]

    def _add(self, module: _Module, statement: ast.stmt) -> None:
        if id(statement) in self._done:
            return
        self._done.add(id(statement))
        if isinstance(statement, ast.Import | ast.ImportFrom):
            [alias], [name] = statement.names, _bound_by(statement)
            if (local := self._names[module.path, name]) != name:
                alias.asname = local
            self.imports.add(ast.unparse(statement))
            return
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            statement.name = self._names[module.path, statement.name]
        self.definitions.append(ast.unparse(_Link(self, module, statement).visit(statement)))

    def include_attribute(self, module: _Module, name: str, attribute: str) -> str | None:
        """For `name.attribute` where the name is an adapter module."""
        home, original = module.borrowed.get(name, (None, ""))
        return self.include(home, attribute) if home and original is None else None


class _Link(ast.NodeTransformer):
    """Pull in the top-level names that a statement uses, under their names in the excerpt."""

    def __init__(self, excerpt: Excerpt, module: _Module, statement: ast.stmt) -> None:
        self._excerpt, self._module = excerpt, module
        inner = list(ast.walk(statement)) if isinstance(statement, ast.FunctionDef) else []
        self._locals = {node.arg for node in inner if isinstance(node, ast.arg)}
        self._locals |= {node.id for node in inner if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        self._locals -= {name for node in inner if isinstance(node, ast.Global) for name in node.names}

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id not in self._locals:
            node.id = self._excerpt.include(self._module.path, node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if isinstance(node.value, ast.Name) and node.value.id not in self._locals:
            name = self._excerpt.include_attribute(self._module, node.value.id, node.attr)
            if name:
                return ast.Name(name)
        return self.generic_visit(node)
