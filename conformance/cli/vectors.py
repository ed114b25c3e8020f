"""`qconform vectors`."""

from pathlib import Path
from typing import Annotated

import typer

from qconform import defaults
from qconform.cli import options

app = typer.Typer(help="Test an implementation that has no Python, through files.", no_args_is_help=True)
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Holds one folder a case.")]


@app.command()
def export(
    folder: Folder,
    specs: options.Specs = None,
    op: options.Ops = None,
    case: options.Cases = None,
    full: options.Full = False,
    seed: options.Seed = 0,
) -> None:
    """Write each case's params, inputs and expected outputs."""
    from qconform import vectors
    from qconform.spec import loader

    chosen = loader.select(loader.load(specs or []), op or [], case or [], full)
    cases = loader.single_ops(chosen, vectors.NO_MODELS, print)
    vectors.export(cases, folder, seed)
    print(f"Wrote {len(cases):,} cases to {folder}. Add outputs/NAME.npy to each, then run `qconform vectors check`.")


@app.command()
def check(
    folder: Folder,
    name: Annotated[str, typer.Option(help="The implementation's name, as the target of the results.")] = "vectors",
    version: Annotated[str, typer.Option(help="Its version.")] = "",
    known: options.KnownFiles = None,
    out: options.Out = defaults.OUT,
) -> None:
    """Judge and explain the outputs that an implementation has added. Exits as `run` does."""
    from msgspec.structs import replace

    from qconform import outcome, vectors
    from qconform.cli.display import conclude, progress_bar
    from qconform.known import Known
    from qconform.recorder import hold
    from qconform.spec.loader import require_distinct

    cases = vectors.read_cases(folder)
    require_distinct(cases)
    session = vectors.VectorSession(cases, name, version, Known(known or []))
    results = []
    with progress_bar(len(cases)) as advance:
        for case in cases:
            result = session.run(case.prepare(), session.target)
            results.append(replace(result, command=["vectors", "check", str(case.path.parent)]))
            advance(1, case.op.name)
    whole = outcome.assemble(results, {name: session.info(session.target.framework)}, complete=True)
    with hold(out):
        conclude(whole, out, outcome.shortfall(whole))
