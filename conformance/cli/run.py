"""`qconform run`."""

import contextlib
import os
from typing import Annotated

import typer

from qconform.base import defaults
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

    Exits 0 if all that was asked for was compared and nothing is worse than what is accepted, 1 if something is
    worse, and 2 if that could not be shown, as on bad input or when something that was named did not run.
    """
    defaults.limit_blas_threads()

    from qconform.base.files import BUILT_IN
    from qconform.cli.display import conclude, interruptible, progress_bar, say
    from qconform.results import plan
    from qconform.results.known import Known
    from qconform.results.records import Plan, Result, TargetInfo
    from qconform.run import exhaustive as sweeping
    from qconform.run import runner
    from qconform.run.executor import Settings
    from qconform.run.jobs import jobs_for
    from qconform.run.out_folder import OutFolder
    from qconform.run.recorder import Recorder
    from qconform.run.resume import EarlierRun
    from qconform.spec import loader
    from qconform.targets.environments.locate import locate
    from qconform.targets.manifest import select_targets

    with OutFolder(out) as folder:
        targets = select_targets(target or [])
        if exhaustive and not specs and not case:
            specs = [BUILT_IN / "exhaustive"]
        loaded = loader.load(specs or [])
        selected = loader.select(loaded, op or [], case or [], full)
        selected = sweeping.sweeps(selected) if exhaustive else selected
        cases, names = loader.shard(selected, shard), {item.name for item in loaded}
        asked = Plan(
            targets={chosen.name: "" for chosen in targets},
            device=device.value,
            seed=seed,
            shard=shard or "",
            split=plan.split_digest(item.name for item in selected) if shard else "",
            specs=sorted(map(str, specs or [])),
            named_targets=sorted(target or []),
            named_ops=sorted(op or []),
            named_cases=sorted(case or []),
            cases=sorted(item.name for item in cases),
        )
        accepted = Known(known or [])
        previous = folder.previous() if resume else None
        earlier = EarlierRun(previous, out, names, accepted, seed) if previous else None
        frameworks = list(dict.fromkeys(chosen.framework for chosen in targets))
        locations = locate(frameworks, device.value, pin or [], python, install, say)
        settings = Settings(locations, device.value, seed, timeout)
        # A sweep spends its time in NumPy, so threads will do.
        pool = jobs_for(jobs or min(os.cpu_count() or 1, 4), settings, accepted, [] if exhaustive else cases, targets)

        with contextlib.closing(Recorder(folder, accepted, [asked], pool, earlier)) as recorder:
            recorder.problems += [location.note for location in locations.values() if location.failed]
            with interruptible(), progress_bar(len(cases) * len(targets)) as advance:

                def record(result: Result, info: TargetInfo) -> None:
                    recorder.record(result, info)
                    advance(0 if exhaustive else 1, f"{info.framework} {result.op}")

                task = sweeping.task(advance) if exhaustive else runner.sampling(settings, accepted, earlier)
                runner.run_cases(cases, targets, pool, task, record)
            if not exhaustive:
                recorder.record_gone(names)
            results, files = recorder.finish()
        conclude(results, folder, files)
