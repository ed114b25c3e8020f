"""Importing adapter modules so that what they do goes through a recording. They compute what they did before."""

from __future__ import annotations

import ast
import builtins
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from qconform.adapters.worker.folders import ADAPTERS, WORKER

_HOOK = "__recording__"
#: These look at the frame that calls them.
_DIRECT = ("super", "locals", "globals", "vars", "eval", "exec")
_UNTOUCHED = ("annotation", "returns", "decorator_list", "bases", "pattern")
_COMPARISONS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def install(adapter: Path, recording: object) -> None:
    """Rewrite, from now on, the adapter and all that it imports of the built-in ones."""
    plain = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        path = Path(loader.path)
        is_shared = path.is_relative_to(ADAPTERS) and not path.is_relative_to(WORKER)
        if not (is_shared or path.is_relative_to(adapter)):
            return plain(loader, name)
        tree = ast.fix_missing_locations(_Rewrite().visit(ast.parse(path.read_bytes())))
        code: CodeType = compile(tree, loader.path, "exec", dont_inherit=True)
        return code

    setattr(builtins, _HOOK, recording)
    SourceFileLoader.get_code = get_code  # type: ignore[assignment, method-assign]


def _hook(method: str, *arguments: Any, at: ast.AST, keywords: list[ast.keyword] | None = None) -> ast.Call:
    given = [item if isinstance(item, ast.expr) else ast.Constant(item) for item in arguments]
    function = ast.Attribute(ast.Name(_HOOK, ast.Load()), method, ast.Load())
    return ast.copy_location(ast.Call(function, given, keywords or []), at)


def _name(target: ast.expr | None) -> str:
    return target.id if isinstance(target, ast.Name) else target.attr if isinstance(target, ast.Attribute) else ""


class _Rewrite(ast.NodeTransformer):
    def generic_visit(self, node: Any) -> Any:
        kept = {field: getattr(node, field) for field in _UNTOUCHED if getattr(node, field, None)}
        for field in kept:
            setattr(node, field, None)
        super().generic_visit(node)
        for field, value in kept.items():
            setattr(node, field, value)
        if isinstance(node, ast.For | ast.comprehension):
            node.iter = _hook("each", node.iter, at=node.iter)
        elif isinstance(node, ast.Starred) and isinstance(node.ctx, ast.Load):
            node.value = _hook("each", node.value, at=node)
        elif isinstance(node, ast.Attribute | ast.Subscript):
            node.value = _hook("on", node.value, at=node)
        elif isinstance(node, ast.withitem):
            node.context_expr = _hook("block", node.context_expr, _name(node.optional_vars), at=node.context_expr)
        return node

    def visit_Call(self, node: ast.Call, method: str = "call") -> Any:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in _DIRECT:
            return node
        return _hook(method, node.func, *node.args, at=node, keywords=node.keywords)

    def visit_Expr(self, node: ast.Expr) -> Any:
        called = node.value
        node.value = self.visit_Call(called, "perform") if isinstance(called, ast.Call) else self.visit(called)
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        self.generic_visit(node)
        target = node.targets[-1]
        names = tuple(map(_name, target.elts)) if isinstance(target, ast.Tuple | ast.List) else _name(target)
        node.value = _hook("named", names, node.value, at=node)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node
        value = _hook("operate", _template(node.op), True, ast.Name(node.target.id, ast.Load()), node.value, at=node)
        return ast.copy_location(ast.Assign([node.target], value), node)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return _hook("operate", _template(node.op), False, self.visit(node.left), self.visit(node.right), at=node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        return _hook("operate", "-{}", False, node.operand, at=node) if isinstance(node.op, ast.USub) else node

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        if len(node.ops) > 1 or not isinstance(node.ops[0], _COMPARISONS):
            return node
        template = ast.unparse(ast.Compare(ast.Name("{}"), node.ops, [ast.Name("{}")]))
        return _hook("operate", template, False, node.left, *node.comparators, at=node)

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> Any:
        notes = []
        for alias in node.names:
            if isinstance(node, ast.ImportFrom) and (node.level or node.module == "__future__" or alias.name == "*"):
                return node
            module = node.module if isinstance(node, ast.ImportFrom) else alias.name
            single = ast.ImportFrom(module, [alias], 0) if isinstance(node, ast.ImportFrom) else ast.Import([alias])
            name = (alias.asname or alias.name).partition(".")[0]
            note = _hook("imported", ast.Name(name, ast.Load()), name, module, ast.unparse(single), at=node)
            notes.append(ast.copy_location(ast.Expr(note), node))
        return [node, *notes]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        return self.visit_Import(node)


def _template(operator: ast.operator) -> str:
    return ast.unparse(ast.BinOp(ast.Name("{}"), operator, ast.Name("{}")))
