"""`qconform list`."""

from collections import Counter
from collections.abc import Iterable

import typer

from qconform.cli import options

app = typer.Typer(
    help="Show the targets, ops, cases, conventions, generators or cached environments.", no_args_is_help=True
)


def _print_table(headers: list[str], rows: Iterable[list[str]]) -> None:
    from rich.table import Table

    from qconform.cli.display import console

    table = Table(*headers, box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for row in rows:
        table.add_row(*row)
    console().print(table)


@app.command()
def targets(device: options.DeviceOption = options.Device.cpu) -> None:
    """Every target, its tested version, and whether it is installed."""
    from qconform.targets.environments.locate import find
    from qconform.targets.manifest import frameworks

    rows = []
    for framework in frameworks().values():
        location, recipe = find(framework, device.value)
        state = "needs --install" if recipe and not location.python else location.note
        rows += [[t.name, framework.manifest.version, state, t.declared.description] for t in framework.targets]
    _print_table(["target", "tested", "found in", "what it runs"], rows)


@app.command()
def ops() -> None:
    """Every op, with the number of built-in cases."""
    from qconform.reference.core.registry import OPS
    from qconform.spec.loader import built_in_cases

    counts = Counter(case.op.name for case in built_in_cases())
    _print_table(["op", "cases", "definition"], ([name, str(counts[name]), OPS[name].summary] for name in sorted(OPS)))


@app.command()
def cases(
    specs: options.Specs = None, op: options.Ops = None, case: options.Cases = None, full: options.Full = False
) -> None:
    """The names of the cases, one a line."""
    from qconform.spec import loader

    print("\n".join(chosen.name for chosen in loader.select(loader.load(specs or []), op or [], case or [], full)))


@app.command()
def conventions() -> None:
    """Every named departure from the ground truth."""
    from qconform.reference.core.rules import CONVENTIONS

    rows = ([name, "fault" if item.fault else "legitimate", item.description] for name, item in CONVENTIONS.items())
    _print_table(["convention", "kind", "arithmetic"], rows)


@app.command()
def generators() -> None:
    """The generators that a spec's inputs can name."""
    import inspect

    from qconform.spec.inputs import all_generators

    available = all_generators()

    def row(name: str) -> list[str]:
        _, *options = inspect.signature(available[name]).parameters.values()
        written = (item.name if item.default is item.empty else f"{item.name}={item.default}" for item in options)
        return [name, ", ".join(written), " ".join((inspect.getdoc(available[name]) or "").split())]

    _print_table(["generator", "options", "values"], map(row, available))


@app.command()
def environments() -> None:
    """The folders that --install has built, one a line."""
    from qconform.targets.environments.recipe import cached_folders

    for folder in cached_folders():
        print(folder)
