"""`qconform vectors`."""

from pathlib import Path
from typing import Annotated

import typer

from qconform.base import defaults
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
    from qconform.spec import loader
    from qconform.vectors import folders

    chosen = loader.select(loader.load(specs or []), op or [], case or [], full)
    cases = loader.single_ops(chosen, folders.NO_MODELS, print)
    folders.export(cases, folder, seed)
    print(f"Wrote {len(cases):,} cases to {folder}. Add outputs/NAME.npy to each, then run `qconform vectors check`.")


@app.command()
def check(
    folder: Folder,
    name: Annotated[str, typer.Option(help="The implementation's name, as the target of the results.")] = "vectors",
    version: Annotated[str, typer.Option(help="Its version.")] = "",
    known: options.KnownFiles = None,
    out: options.Out = defaults.OUT,
) -> None:
    """Judge and explain the outputs that an implementation has added. Exits as `run` does.

    Every case must be answered, unless a baseline in --known accepts that it is not.
    """
    import contextlib

    from msgspec.structs import replace

    from qconform.cli.display import conclude, progress_bar
    from qconform.results.known import Known
    from qconform.results.records import Plan
    from qconform.run.executor import Settings
    from qconform.run.out_folder import OutFolder
    from qconform.run.recorder import Recorder
    from qconform.run.session import Session
    from qconform.spec.loader import require_distinct
    from qconform.vectors import folders
    from qconform.vectors.answers import Answers

    with OutFolder(out) as destination:
        cases, accepted = folders.read_cases(folder), Known(known or [])
        require_distinct(cases)
        answers = Answers(name, version)
        session = Session(Settings({}), accepted, answers, probes=cases, live=False)
        asked = Plan(
            targets={answers.target.name: ""},
            origin="vectors",
            specs=["vectors"],
            cases=sorted(case.name for case in cases),
        )
        with (
            contextlib.closing(Recorder(destination, accepted, [asked])) as recorder,
            progress_bar(len(cases)) as advance,
        ):
            for case in cases:
                result = session.run(case.prepare(), answers.target)
                command = ["vectors", "check", str(case.path.parent)]
                recorder.record(replace(result, command=command), session.info(answers.target.framework))
                advance(1, case.op.name)
            recorder.record_gone(set(asked.cases))
            results, _ = recorder.finish()
        conclude(results, destination)
