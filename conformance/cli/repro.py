"""`qconform repro`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qconform.base import defaults
from qconform.cli import options

if TYPE_CHECKING:
    from qconform.inspection.request import Request


def repro(
    case: Annotated[
        str, typer.Argument(metavar="CASE", help="A case's name, such as quantize/ties; or with --layer, a model.")
    ],
    target: Annotated[str, typer.Option("--target", metavar="T", help="Of a framework, the first variant that fails.")],
    spec: Annotated[Path | None, typer.Option(metavar="FILE", help="The case's spec file, if it is yours.")] = None,
    layer: Annotated[str | None, typer.Option(metavar="NAME", help="A layer that `inspect` finds deviating.")] = None,
    inputs: options.Inputs = None,
    normalize: options.Normalize = None,
    bgr: options.Bgr = False,
    provider: options.Provider = None,
    device: options.DeviceOption = options.Device.cpu,
    install: options.Install = False,
    python: options.Python = None,
    pin: options.Pins = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = defaults.TIMEOUT,
    out: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Default: repro_CASE_TARGET.py, or for a layer a folder.")
    ] = None,
) -> None:
    """Shrink a failing case, and write a script that needs only the framework and NumPy.

    For a layer of your model, write a model of that layer alone, its input, and such a script.

    Exits 0 once the script is written and has been seen to fail in the same way, and 2 otherwise.
    """
    import contextlib
    import re

    from qconform.base.errors import UserError
    from qconform.base.files import write_new
    from qconform.cli.display import say
    from qconform.repro.reproduce import reproduce
    from qconform.results.known import Known
    from qconform.run.executor import Settings
    from qconform.run.session import Session
    from qconform.spec import loader
    from qconform.targets.environments.locate import locate
    from qconform.targets.manifest import select_targets

    if layer is not None:
        from qconform.inspection.inputs.images import Pixels
        from qconform.inspection.request import Request

        where = provider, python, pin or [], seed, install, timeout
        return _layer(Request(Path(case), inputs or [], None, [target], Pixels(normalize, bgr), *where), layer, out)
    if inputs or normalize or bgr or provider or Path(case).is_file():
        raise UserError(
            f"{case}: to reproduce a layer of a model, name it with --layer, as `qconform inspect` prints it"
        )
    targets = select_targets([target])
    chosen, *others = loader.select(loader.load([spec] if spec else []), [], [case], full=True)
    if others:
        raise UserError(f"{case} matches several cases; name one, such as {chosen.name}")
    locations = locate([targets[0].framework], device.value, pin or [], python, install, say)
    with contextlib.closing(Session(Settings(locations, device.value, seed, timeout), Known())) as session:
        script, result, summary = reproduce(session, chosen, targets)
    path = out or Path(re.sub(r"\W+", "_", f"repro_{result.case}_{result.target}") + ".py")
    write_new(path, script.encode())
    say(f"{summary}\nWrote {path} ({len(script.splitlines())} lines). It was run, and fails in the same way.")
    return None


def _layer(request: "Request", name: str, out: Path | None) -> None:
    import re

    from qconform.base.errors import UserError
    from qconform.base.files import write_new
    from qconform.cli.display import say
    from qconform.inspection.reproducing import reproduce_layer
    from qconform.inspection.request import opened
    from qconform.report import wording
    from qconform.results.known import Known

    with opened(request, Known(), say) as model:
        files, result = reproduce_layer(model, name)
    folder = out or Path(re.sub(r"\W+", "_", f"repro_{result.case[-100:]}_{result.target}"))
    if any((folder / file).exists() for file in files):
        raise UserError(f"{folder}: holds a reproducer already; remove it, or name another folder with --out")
    for file, data in files.items():
        write_new(folder / file, data)
    say(
        f"{name} on {result.target}: {wording.extent(result)}\n"
        f"Wrote {', '.join(files)} to {folder}. The script was run, and the layer is wrong there too."
    )
