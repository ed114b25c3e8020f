"""Finding a file's function `extend`, and running it without the rest of the file.

The rest imports the user's framework, which belongs in a worker and need not even be installed here.
"""

import ast
import builtins
import functools
import importlib.metadata
import importlib.util
import symtable
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qconform.base.errors import UserError

_FUNCTION = "extend"
#: The files that have extended this process, in order.
LOADED: list[Path] = []
#: The spec files that they have added to the default cases.
SPECS: list[Path] = []


@functools.cache
def offered() -> list[tuple[str, Path]]:
    """The adapters of installed packages, each a name and a folder or a file. None of them is imported."""
    adapters = []
    for entry in importlib.metadata.entry_points(group="qconform.adapters"):
        spec = importlib.util.find_spec(entry.module)
        if spec is None or spec.origin is None:
            raise entry_point_error(entry.name, f"there is no module {entry.module}")
        origin = Path(spec.origin)
        adapters.append((entry.name, origin.parent if origin.name == "__init__.py" else origin))
    return adapters


def entry_point_error(name: str, problem: str) -> UserError:
    return UserError(f"the qconform.adapters entry point {name}: {problem}; mend or remove its package")


def load_installed() -> None:
    for _, adapter in offered():
        load(adapter)


def load_named(path: Path) -> None:
    """For a file that the user named only for this."""
    if not path.exists():
        raise UserError(f"--extend: there is no file {path}; check the path")
    if not load(path):
        raise UserError(f"--extend: {path} has no function {_FUNCTION}(qconform); add one, or leave the option out")


def load(adapter: Path) -> bool:
    """Run the `extend` of a file or a package, once. Return whether it has one."""
    path = (adapter / "__init__.py" if adapter.is_dir() else adapter).resolve()
    if path in LOADED:
        return True
    if (function := _find(path)) is None:
        return False
    from qconform.extensions.interface import Extension, blamed

    for name in _free_names(symtable.symtable(ast.unparse(function), str(path), "exec").get_children()[0]):
        raise UserError(f"{path}: {_FUNCTION} runs without the rest of its file; import or define {name} inside it")
    namespace: dict[str, Any] = {"__name__": f"qconform_extension_{path.stem}"}
    with blamed(path):
        exec(compile(ast.Module([function], []), path, "exec", dont_inherit=True), namespace)
        namespace[_FUNCTION](Extension(path, SPECS))
    LOADED.append(path)
    return True


def _find(path: Path) -> ast.FunctionDef | None:
    source = path.read_bytes() if path.is_file() else b""
    if f"def {_FUNCTION}".encode() not in source:  # the file may be written for another Python than ours
        return None
    try:
        statements = ast.parse(source, path).body
    except SyntaxError as error:
        raise UserError(f"{path}: line {error.lineno}: {error.msg}; correct the file") from None
    return next((item for item in statements if isinstance(item, ast.FunctionDef) and item.name == _FUNCTION), None)


def _free_names(scope: symtable.SymbolTable) -> Iterator[str]:
    used = (symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global())
    yield from (name for name in used if not hasattr(builtins, name))
    for inner in scope.get_children():
        yield from _free_names(inner)


class Loaded:
    """Unpickling this extends a job's process as this one is."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_all, (LOADED,)


def _load_all(paths: list[Path]) -> Loaded:
    for path in paths:
        load(path)
    return Loaded()
