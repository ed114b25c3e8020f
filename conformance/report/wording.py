"""One result or finding in words, the same in the terminal, in pytest and in the report."""

import json
import math
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from qconform.base.errors import counted
from qconform.report.findings import Finding, has_16_bits, steps_of_8_bits
from qconform.report.tables import GRADES, Score, tally
from qconform.results.records import (
    Glimpse,
    LayerResult,
    ModelResult,
    Result,
    Results,
    SweepResult,
    TargetInfo,
    flaws_of,
    is_flawed,
)

SCORE_HEADERS = ("ops", "cases", "of all", *GRADES)
_NOTABLE_SETS = ("amx_int8", "avx512_vnni", "avx_vnni", "avx512f", "avx2", "i8mm", "asimddp")
#: They run on several processes, which a script cannot hold.
_ON_RANKS = ("observe_sync",)


def setting(info: TargetInfo) -> str:
    """The version, and the hardware that decides which kernels run."""
    hardware = info.gpu or next((name.upper() for name in _NOTABLE_SETS if name in info.instruction_sets), "")
    return ", ".join(filter(None, [f"{info.framework} {info.version}".strip(), hardware]))


def environment(info: TargetInfo) -> str:
    if info.missing:
        return f"Did not run: {info.missing}"
    threads = "" if not info.threads else f"{info.threads} thread{'s' * (info.threads > 1)}"
    versions = [f"{name} {version}" for name, version in (("Python", info.python), ("NumPy", info.numpy)) if version]
    settings = [f"{name}={value}" for name, value in (info.details | info.environment_variables).items()]
    hardware = [info.device, info.gpu, info.system, info.cpu, " ".join(info.instruction_sets), threads]
    return "; ".join(
        filter(None, [f"{info.framework} {info.version}".strip(), *versions, *hardware, " ".join(settings)])
    )


def counts(results: Iterable[Result]) -> str:
    return ", ".join(f"{count:,} {verdict}" for verdict, count in tally(results).items())


def closing_line(results: Results) -> str:
    new = sum(result.is_new for result in results.results)
    known = sum(result.known for result in results.results)
    state = "" if results.complete else "INCOMPLETE. "
    if results.models:
        return _closing_line_of_models(results, new)
    same = Counter(result.same_as for result in results.results if result.same_as)
    parts = [f"{new - same.total():,} new", *(f"{count:,} the same as in {release}" for release, count in same.items())]
    return f"{state}{counts(results.results) or 'No results'}. {', '.join(parts)}, {known:,} known."


def _closing_line_of_models(results: Results, new: int) -> str:
    quantized = (result for result in results.results if not (isinstance(result, LayerResult) and result.in_float))
    line = f"{counts(quantized).replace('not_run', 'unchecked') or 'No quantized layers'}. {new:,} new"
    if flawed := sum(map(is_flawed, results.results)):
        line += f", {flawed:,} wrong in the file"
    return f"{line}."


def bound(result: Result) -> str:
    """The error that was allowed at the worst element, and why."""
    if result.bound is None:
        return ""
    return ": ".join(filter(None, [f"±{result.bound:.3g}" if result.bound else "must be equal", result.basis]))


def percent(part: float, whole: float = 1) -> str:
    """Only none is 0%, and only all is 100%.

    >>> [percent(part, 10_000) for part in (0, 3, 250, 6_700, 9_999, 10_000)]
    ['0%', '0.03%', '2.5%', '67%', '99%', '100%']
    """
    share = 100 * part / whole
    digits = np.format_float_positional(share if part == whole else min(share, 99), 2, fractional=False, trim="-")
    return f"{digits}%"


def size(results: Sequence[Result]) -> str:
    """Of the largest error, as the end of a sentence."""
    worst = max(results, key=steps_of_8_bits)
    if worst.steps:
        return f", by up to {counted(worst.steps, 'step')}" + " of 16 bits" * has_16_bits(worst)
    largest = max(result.max_abs_error or 0 for result in results)
    return f", by up to {largest:.3g}" if largest else ""


def extent(result: Result) -> str:
    if not result.mismatches:
        return ""
    beyond = result.beyond_rounding
    rounding = "" if beyond is None else f"; {beyond:,} beyond rounding" if beyond else "; within rounding"
    return f"{result.mismatches:,} of {result.elements:,} outputs{size([result])}{rounding}"


def harm(finding: Finding) -> str:
    """What a finding does to ordinary data, and whether rounding could."""
    met, parts = finding.on_ordinary_data, []
    if any(result.mismatches for result in met):
        joint = ", with other causes" * (len(met[0].explanation) > 1)
        cases = counted(len({result.case for result in met}), "ordinary case")
        parts.append(f"{percent(finding.share)} of the outputs differ in {cases}{joint}{size(met)}")
    if finding.is_within_rounding:
        parts.append("within rounding")
    elif finding.beyond_rounding:
        parts.append(f"beyond rounding in {counted(finding.beyond_rounding, 'result')}")
    return "; ".join(parts)


def brief_harm(finding: Finding) -> str:
    met = finding.on_ordinary_data
    if any(result.mismatches for result in met):
        return f"{percent(finding.share)} of ordinary outputs{size(met)}"
    return counted(len(finding.results), "result") + ", within rounding" * finding.is_within_rounding


def score(line: Score) -> list[str]:
    """Under the name, and `SCORE_HEADERS`."""
    shares = (percent(line.cases[grade], line.compared) for grade in GRADES)
    return [line.name, str(line.ops), f"{line.compared:,}", percent(line.compared, line.asked), *shares]


def inputs(result: Result) -> str:
    """What went in, beside the values that `difference` gives."""
    return ", ".join(f"{name} = {tensor(glimpse)}" for name, glimpse in result.inputs.items())


def tensor(glimpse: Glimpse) -> str:
    """
    >>> tensor(Glimpse([2, 1], [3, "nan"])), tensor(Glimpse([8, 64], [1, 2]))
    ('[[3], [nan]]', '[1, 2, ...] of shape 8x64')
    """
    if len(glimpse.values) == math.prod(glimpse.shape):
        return str(np.array(glimpse.values, object).reshape(glimpse.shape).tolist()).replace("'", "")
    return f"[{', '.join(map(str, glimpse.values))}, ...] of shape {'x'.join(map(str, glimpse.shape))}"


def params(result: Result) -> str:
    given = {name: json.dumps(value) for name, value in result.params.items() if value is not None}
    return ", ".join(f"{name} = {text if len(text) <= 120 else text[:116] + ' ...'}" for name, text in given.items())


def difference(result: Result) -> str:
    """The worst element, or else the first line of the message."""
    worst = result.worst
    if worst is None:
        return result.message.partition("\n")[0] or result.worse
    given = ", ".join(f"{name} = {value}" for name, value in result.worst_inputs.items())
    is_code = isinstance(worst.expected, int) and isinstance(worst.actual, float) and worst.actual.is_integer()
    actual = f"{worst.actual:.0f}" if is_code and abs(float(worst.actual)) < 2**53 else worst.actual
    text = f"{worst.output}{worst.index or ''}: expected {worst.expected}, got {actual}"
    return f"{text} ({given})" if given else text


def sweep(result: Result) -> str:
    """The exact count of an exhaustive sweep, and its first mismatches."""
    lines = [f"{result.case} on {result.target}: {result.mismatches:,} of {result.elements:,} inputs differ"]
    for example in result.examples[:4] if isinstance(result, SweepResult) else ():
        given = ", ".join(f"{name} = {value}" for name, value in example.inputs.items())
        lines.append(f"{given}: expected {example.expected}, got {example.actual}")
    return "\n  ".join(lines)


def doubts(result: Result) -> list[str]:
    """What a reader must know before relying on the verdict."""
    notes = [result.message] if result.worst and result.message else []
    notes += [f"worse than the baseline: {result.worse}"] * bool(result.worse)
    notes += [f"the same as in {result.same_as}, the tested release"] * bool(result.same_as)
    if result.gross:
        notes.append("a fault here: this convention is legitimate where its effect is small, and here it is not")
    if elsewhere := [f"{stage} on {device}" for stage, device in result.devices.items() if device != result.device]:
        notes.append(f"not all on {result.device}: {', '.join(elsewhere)}")
    notes += [f"ambiguous: {' + '.join(names)} fits as well" for names in result.alternatives]
    if nearest := result.nearest:
        where = f": {nearest.pattern}" * bool(nearest.pattern)
        arithmetic = " + ".join(nearest.conventions) or "the ground truth"
        notes.append(f"nearest: {arithmetic}, which misses {counted(nearest.misses, 'output')}{where}")
    notes += [result.untold] * bool(result.untold)
    if result.contradicted:
        notes.append("uncertain: this reproduces the case, but the same API computes otherwise on other cases")
    if not result.native:
        notes.append("not native: the framework has no such op, so it was built from primitives")
    return notes


def caveats(result: Result) -> list[str]:
    """The doubts, and what was left out of the comparison."""
    notes = doubts(result)
    notes += [result.note] if isinstance(result, LayerResult) and result.note else []
    notes += [f"{name} was not checked: {reason}" for name, reason in result.unchecked.items()]
    for name, values in result.unjudged.items():
        notes.append(f"where {name} has no defined value, it gave {', '.join(map(str, values))}")
    return notes


def flaws(result: Result) -> list[str]:
    return [f"{flaw.name}: {flaw.message}. {flaw.advice}" for flaw in flaws_of(result)]


def command(result: Result, info: TargetInfo) -> str:
    """The command that shows this result again: as a script of its own, if it is a finding that one can hold."""
    if result.command:
        return for_a_shell(["qconform", *result.command])
    if not result.is_compared and not result.worse:
        return ""
    spec = [result.spec] if result.spec else []
    if isinstance(result, SweepResult):
        words = ["qconform", "run", *spec, "--exhaustive", "--case", result.case.removesuffix("-exhaustive")]
    elif result.is_finding and result.api and not isinstance(result, ModelResult) and result.op not in _ON_RANKS:
        words = ["qconform", "repro", result.case, *["--spec"] * len(spec), *spec]
    else:
        words = ["qconform", "run", *spec, "--case", result.case]
    words += ["--target", info.adapter or result.target, *info.options]
    if result.device != "cpu":
        words += ["--device", result.device]
    if result.seed:
        words += ["--seed", str(result.seed)]
    return for_a_shell(words)


def for_a_shell(words: list[str]) -> str:
    """A path from `~` is how a stored result names the user's home, so that much stays unquoted."""
    return " ".join("~/" + shlex.quote(word[2:]) if word.startswith("~/") else shlex.quote(word) for word in words)


def describe(result: Result, results: Results) -> str:
    """What differs, why, and how to see it again."""
    info = results.info(result)
    verdict = ", ".join(filter(None, [result.verdict, extent(result)]))
    lines = [f"{result.case} on {result.target} ({setting(info)}): {verdict}", difference(result)]
    for name in result.explanation:
        cause = results.causes.get(name)
        lines.append(f"cause: {name}. {cause.description} {cause.advice}".strip() if cause else f"cause: {name}")
    if result.verdict == "deviates" and not result.explanation:
        lines.append("cause: unexplained")
    lines += [
        *flaws(result),
        *caveats(result),
        f"api: {result.api}" * bool(result.api),
        f"reproduce: {again}" if (again := command(result, info)) else "",
    ]
    return "\n  ".join(filter(None, lines))
