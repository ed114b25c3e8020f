"""`qconform port`."""

from typing import Annotated

import typer

from qconform.base import defaults
from qconform.cli import options


def port(
    source: Annotated[str, typer.Argument(metavar="FROM", help="The target that you train on.")],
    destination: Annotated[str, typer.Argument(metavar="TO", help="The target that you deploy on.")],
    op: options.Ops = None,
    device: options.DeviceOption = options.Device.cpu,
    install: options.Install = False,
    python: options.Python = None,
    pin: options.Pins = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = defaults.TIMEOUT,
) -> None:
    """Say what changes, in small networks and op by op, when you move from one target to another.

    For a bare framework, each case runs on its first variant that has it. Exits 0 if anything could be compared.
    """
    import contextlib

    from qconform.base.errors import UserError
    from qconform.cli.display import progress_bar, say
    from qconform.port.answer import answer
    from qconform.port.sides import Sides
    from qconform.report.wording import setting
    from qconform.results.known import Known
    from qconform.run.executor import Settings
    from qconform.run.session import Session
    from qconform.spec import loader
    from qconform.targets.environments.locate import locate
    from qconform.targets.manifest import select_targets

    sides = select_targets([source]), select_targets([destination])
    why = "each workflow puts a whole model on grids of its own, so outputs cannot be paired; use `qconform run --op`"
    cases = loader.single_ops(loader.select(loader.load([]), op or [], []), why, say)
    frameworks = list(dict.fromkeys(side[0].framework for side in sides))
    settings = Settings(locate(frameworks, device.value, pin or [], python, install, say), device.value, seed, timeout)
    with contextlib.closing(Session(settings, Known())) as session, progress_bar(len(cases)) as advance:
        found = answer(Sides(session, *sides), cases, advance)
        versions = [setting(session.info(side[0].framework)) for side in sides]
    say("\n".join([f"From {source} ({versions[0]}) to {destination} ({versions[1]})", *found.lines]))
    if not found.compared:
        raise UserError(f"no case runs on both {source} and {destination}; see `qconform list targets`")
