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
    full: options.Full = False,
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
    exhaustive: Annotated[
        bool,
        typer.Option(
            "--exhaustive",
            help="Send every float32 through quantize, and every operand pair through qadd and qmul, "
            "with the params of the chosen cases.",
        ),
    ] = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run part I of N; `report` joins them.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Keep what an earlier run into --out finished.")] = False,
    out: options.Out = defaults.OUT,
) -> None:
    """Run specs on frameworks and explain every difference.

    Exits 0 if nothing is outside the known deviations, 1 if something is new, and 2 on bad input, if nothing
    ran, or if a target or device that was named is missing.
    """
    defaults.limit_blas_threads()

    from qconform import exhaustive as sweeping
    from qconform import outcome, runner
    from qconform.cli.display import conclude, interruptible, progress_bar, say
    from qconform.environments.locate import locate
    from qconform.known import Known
    from qconform.recorder import Recorder, earlier_run
    from qconform.results import Result, TargetInfo
    from qconform.session import Session, Settings
    from qconform.spec import loader
    from qconform.targets import select_targets

    targets = select_targets(target or [])
    if exhaustive and not specs and not case:
        specs = [loader.BUILT_IN / "exhaustive"]
    cases = loader.select(loader.load(specs or []), op or [], case or [], full)
    cases = loader.shard(sweeping.sweeps(cases) if exhaustive else cases, shard)
    accepted = Known(known or [])
    earlier = earlier_run(out) if resume else None
    frameworks = list(dict.fromkeys(chosen.framework for chosen in targets))
    locations = locate(frameworks, device.value, pin or [], python, install, say)
    settings = Settings(locations, device.value, seed, timeout)
    sessions = [Session(settings, accepted) for _ in range(jobs or min(os.cpu_count() or 1, 4))]

    recorder = Recorder(out, accepted, earlier)
    total = len(cases) * len(targets)
    with interruptible(), progress_bar(total) as advance:

        def record(result: Result, info: TargetInfo) -> None:
            recorder.record(result, info)
            advance(0 if exhaustive else 1, f"{info.framework} {result.op}")

        task = sweeping.task(advance) if exhaustive else runner.sampling(earlier)
        runner.run_cases(cases, targets, sessions, task, record)

    results = recorder.finish(total)
    results.shards = [shard] if shard else []
    with contextlib.closing(recorder):
        conclude(results, out, outcome.shortfall(results, target or [], locations))
