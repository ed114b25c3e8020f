"""The speed goals of the harness, each as a ratio within one run. docs/speed.md has the method.

    python tests/benchmarks/harness.py [GOAL...] [--target T]... [--op OP]...

It builds the environments that are missing, and exits with 1 if a goal is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from qconform.base.files import BUILT_IN
from qconform.results.records import SKIPPED
from qconform.results.stored import read_results

HERE = Path(__file__).resolve().parent
IDLE_ADAPTER = """
from qconform.adapters.api import Unsupported
def decline(call, **arguments):
    raise Unsupported("it only shows what a call costs")
def __getattr__(name):
    if name == "start" or name.startswith("_"):
        raise AttributeError(name)
    return decline
"""
ELEMENTS = 16_384
SPEC = """
format = 1
op = "quantize"
[[case]]
id = "ties"
params = {{ scale = 0.1, zero_point = 0, dtype = "int8" }}
matrix = {{ draw = {draws} }}
inputs = {{ x = {{ generator = "ties", shape = [{elements}], seed = "$draw" }} }}
"""


@dataclass
class Cost:
    wall: float
    #: CPU seconds.
    controller: float
    workers: float
    #: The controller's largest resident size, in bytes.
    peak: int
    #: A framework's name for each job that started it.
    imports: list
    results: list


def measure(module, *arguments, statuses=(0, 1)):
    """Run qconform or pytest to its end, in a scratch folder."""
    with tempfile.TemporaryDirectory() as folder:
        log, started = Path(folder, "log"), time.monotonic()
        command = [sys.executable, HERE / "metered.py", log, module, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=folder, env={**os.environ, "PYTHONPATH": str(HERE)}, capture_output=True, text=True
        )
        wall = time.monotonic() - started
        assert done.returncode in statuses, done.stdout[-2000:] + done.stderr
        *starts, usage = map(json.loads, log.read_text().splitlines())
        imports = [name for name, *_ in {(start["framework"], *start["job"]) for start in starts}]
        return Cost(wall, **usage, imports=imports, results=read_results(Path(folder, "qconform-results")).results)


def verdict(text, met):
    print(f"{'met' if met else 'MISSED':7}{text}", flush=True)
    return met


def flags(name, values):
    return [f"--{name}={value}" for value in values]


def warm(targets):
    """Build the environments, and have Python compile the frameworks' modules."""
    cases = flags("case", ["quantize/ties", "conv_bn/running-statistics"])
    measure("qconform", "run", "--install", *flags("target", targets), *cases)


def overhead(targets, ops):
    run = measure("qconform", "run", *flags("target", targets), *flags("op", ops), "-n", 1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "idle.py").write_text(IDLE_ADAPTER)
        idle = measure("qconform", "run", "--target", Path(folder, "idle.py"), "-n", 1, statuses=[2])
    transport = idle.workers / len(idle.results) * sum(result.seconds > 0 for result in run.results)
    frameworks, total = run.workers - transport, run.controller + run.workers
    print(f"{len(run.results):,} results, {sum(result.verdict not in SKIPPED for result in run.results):,} judged:")
    print(f"CPU seconds: frameworks {frameworks:.1f}, controller {run.controller:.1f}, worker loops {transport:.1f}")
    ratio = total / frameworks
    return verdict(f"a run takes {ratio:.2f} times the frameworks' CPU time (goal: 1.25 or less)", ratio <= 1.25)


def two_jobs(front, goal, module, *arguments):
    one, two = (measure(module, *arguments, "-n", jobs) for jobs in (1, 2))
    assert [(r.case, r.target, r.verdict, r.explanation) for r in one.results] == [
        (r.case, r.target, r.verdict, r.explanation) for r in two.results
    ]
    cpu = " and ".join(f"{run.controller + run.workers:.1f}" for run in (one, two))
    print(f"{front}, {len(one.results):,} results: {one.wall:.1f} and {two.wall:.1f} s, with {cpu} s of CPU time")
    ratio, needed = one.wall / two.wall, len(one.imports)
    fast = verdict(f"two jobs are {ratio:.2f} times as fast as one (goal: {goal} or more)", ratio >= goal)
    # One framework is shared where the work is first divided, and one where it ends.
    text = f"two jobs import {needed} frameworks {len(two.imports)} times (goal: {needed + 2} or fewer)"
    return verdict(text, len(two.imports) <= needed + 2) and fast


def jobs(targets, ops):
    return two_jobs("qconform run", 1.7, "qconform", "run", *flags("target", targets), *flags("op", ops))


def xdist(targets, ops):
    options = ["-q", "-p", "metered", "-p", "no:cacheprovider", "--qconform", "-m", " or ".join(ops)]
    return two_jobs("pytest", 1.6, "pytest", BUILT_IN, "-c", os.devnull, *options, *flags("target", targets))


def startup(targets, ops):
    commands = [Path(sys.executable).with_name("qconform"), "--help"], [sys.executable, "-c", "import numpy"]

    def seconds(command):
        started = time.monotonic()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - started

    ours, numpy = map(min, zip(*(map(seconds, commands) for _ in range(15)), strict=True))
    print(f"qconform --help: {ours * 1000:.0f} ms; import numpy: {numpy * 1000:.0f} ms")
    return verdict(f"help takes {ours / numpy:.2f} times as long (goal: 2 or less)", ours / numpy <= 2)


def scaling(targets, ops):
    def run(count):
        with tempfile.TemporaryDirectory() as folder:
            spec = Path(folder, "many.toml")
            spec.write_text(SPEC.format(draws=list(range(count)), elements=ELEMENTS))
            cost = measure("qconform", "run", spec, "--target", HERE.parent / "fakes/rounds_away.py", "-n", 1)
        assert sum(bool(result.explanation) for result in cost.results) == count
        print(f"{count:,} cases: {cost.controller + cost.workers:.1f} s of CPU time, {cost.peak / 1e6:.0f} MB")
        return cost

    few, many = run(500), run(5000)
    ratio = (many.controller + many.workers) / (few.controller + few.workers)
    linear = verdict(f"ten times the cases take {ratio:.1f} times as long (goal: 11 or less)", ratio <= 11)
    # The smallest tensor of a case is its expected output, of one byte an element.
    kept = (many.peak - few.peak) / (len(many.results) - len(few.results))
    text = f"a judged case keeps {kept / 1e3:.1f} kB (goal: less than its smallest tensor, {ELEMENTS / 1e3:.1f} kB)"
    return verdict(text, kept < ELEMENTS) and linear


def unknown(targets, ops):
    def run(engine):
        os.environ["FAKE_ENGINE"] = engine
        cost = measure("qconform", "run", "--target", HERE.parent / "fakes/engines.py", *flags("op", ops), "-n", 1)
        findings = [result for result in cost.results if result.is_finding]
        explained, seconds = sum(bool(result.explanation) for result in findings), cost.controller + cost.workers
        print(
            f"{engine}: {explained:,} of {len(findings):,} findings explained, {seconds:.1f} s of CPU time", flush=True
        )
        return seconds

    listed, *others = map(run, ("listed", "inferred", "unexplained"))
    ratios = " and ".join(f"{other / listed:.2f}" for other in others)
    text = f"an inferred and an unexplained engine take {ratios} times a listed one's time (goal: under 2)"
    return verdict(text, max(others) < 2 * listed)


GOALS = {goal.__name__: goal for goal in (startup, scaling, unknown, overhead, jobs, xdist)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("goals", nargs="*", metavar="GOAL", help=f"any of {', '.join(GOALS)}; by default, all")
    parser.add_argument("--target", action="append", default=[], help="narrows overhead, jobs and xdist")
    parser.add_argument("--op", action="append", default=[], help="narrows them too")
    options = parser.parse_args()
    if strange := set(options.goals) - set(GOALS):
        parser.error(f"there is no goal {', '.join(strange)}; choose among {', '.join(GOALS)}")
    chosen = [GOALS[name] for name in options.goals or GOALS]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if {overhead, jobs, xdist} & set(chosen):
        warm(options.target)
    return sum(not goal(options.target, options.op) for goal in chosen) > 0


if __name__ == "__main__":
    sys.exit(main())
