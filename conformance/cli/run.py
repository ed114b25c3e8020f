"""`qconform run`."""

import contextlib
import os
from typing import Annotated

import typer

from qconform import defaults
from qconform.cli import options


def run(
    specs: options.Specs = None,
    target: options.Targets = None,
    op: options.Ops = None,
    case: options.Cases = None,
    device: options.DeviceOption = options.Device.cpu,
    install: options.Install = False,
    python: options.Python = None,
    pin: options.Pins = None,
    known: options.KnownFiles = None,
    jobs: Annotated[
        int | None,
        typer.Option("-n", "--jobs", min=1, max=256, help="Parallel workers. Default: one a core, up to 4."),
    ] = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = defaults.TIMEOUT,
    out: options.Out = defaults.OUT,
) -> None:
    """Run specs on frameworks and explain every difference.

    Exits 0 if nothing is outside the known deviations, 1 if something is new, and 2 on bad input, if nothing
    ran, or if a target or device that was named is missing.
    """
    from qconform import outcome
    from qconform.cli.display import conclude, progress_bar, say
    from qconform.environments.locate import locate
    from qconform.files import make_folder
    from qconform.known import Known
    from qconform.results import Result, TargetInfo
    from qconform.runner import run_cases
    from qconform.session import Settings
    from qconform.spec import loader
    from qconform.targets import select_targets

    targets = select_targets(target or [])
    cases = loader.select(loader.load(specs or []), op or [], case or [])
    accepted = Known(known or [])
    frameworks = list(dict.fromkeys(chosen.framework for chosen in targets))
    locations = locate(frameworks, device.value, pin or [], python, install, say)
    make_folder(out)

    results: list[Result] = []
    infos: dict[str, TargetInfo] = {}
    total = len(cases) * len(targets)
    with contextlib.suppress(KeyboardInterrupt), progress_bar(total) as advance:

        def record(result: Result, info: TargetInfo) -> None:
            results.append(result)
            infos[result.target] = info
            advance(f"{info.framework} {result.op}")

        settings = Settings(locations, device.value, seed, timeout)
        run_cases(cases, targets, settings, accepted, jobs or min(os.cpu_count() or 1, 4), record)

    whole = outcome.assemble(results, infos, accepted, complete=len(results) == total)
    conclude(whole, out, outcome.shortfall(whole, target or [], locations))
