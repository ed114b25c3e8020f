"""`qconform repro`."""

from pathlib import Path
from typing import Annotated

import typer

from qconform.base import defaults
from qconform.cli import options


def repro(
    case: Annotated[str, typer.Argument(metavar="CASE", help="A case's name, such as quantize/ties.")],
    target: Annotated[str, typer.Option("--target", metavar="T", help="Of a framework, the first variant that fails.")],
    spec: Annotated[Path | None, typer.Option(metavar="FILE", help="The case's spec file, if it is yours.")] = None,
    device: options.DeviceOption = options.Device.cpu,
    install: options.Install = False,
    python: options.Python = None,
    pin: options.Pins = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = defaults.TIMEOUT,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: repro_CASE_TARGET.py.")] = None,
) -> None:
    """Shrink a failing case, and write a script that needs only the framework and NumPy.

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
