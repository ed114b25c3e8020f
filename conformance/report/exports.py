"""The results for other tools: Markdown, JUnit XML and CSV."""

import csv
import io
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from qconform.base.files import write_whole
from qconform.report import checkpoints, findings, layers, tables, terms, wording
from qconform.results import gate
from qconform.results.records import BROKE, SKIPPED, Result, Results

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def write_exports(results: Results, folder: Path) -> None:
    write_whole(folder / "summary.md", markdown(results).encode())
    write_whole(folder / "junit.xml", junit(results))
    write_whole(folder / "results.csv", table(results).encode("utf-8-sig"))


def _plain(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"([\\`*\[\]<>|&~$]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def _markdown_table(headers: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *([_plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _model(model: layers.Model) -> Iterable[str]:
    yield f"## {_plain(model.title)}"
    for point in model.points():
        yield "\n  - ".join([f"- {_plain(point.headline)}", *map(_plain, point.details)])
    yield _markdown_table(model.headers, model.rows())


def _scores(results: Results) -> Iterable[str]:
    if scores := tables.scoreboard(results, lambda result: result.framework):
        yield "## Scoreboard"
        yield terms.SCOREBOARD
        yield _markdown_table(["framework", *wording.SCORE_HEADERS], map(wording.score, scores))


def _findings(results: Results) -> Iterable[str]:
    for tier, group in itertools.groupby(findings.findings(results), lambda finding: finding.tier):
        title, meaning = terms.TIERS[tier]
        rows = (
            [
                finding.name,
                finding.kind + f", {finding.status}" * (finding.status != "known"),
                f"{finding.description} {finding.advice}",
                wording.harm(finding),
                ", ".join(finding.targets),
                f"{finding.example.case}: {wording.difference(finding.example)[:160]}",
            ]
            for finding in group
        )
        yield f"### {title}\n\n{meaning}"
        yield _markdown_table(["cause", "kind", "what happens", "how much", "on", "example"], rows)


def _dialects(results: Results) -> Iterable[list[str]]:
    for op, row in tables.dialects(results).items():
        speakers: dict[str, list[str]] = {}
        for target, traits in row.items():
            names = (name + " (uncertain)" * (not trait.sure) for name, trait in traits.items())
            speakers.setdefault(", ".join(names) or "none", []).append(target)
        yield from ([op, ", ".join(targets), dialect] for dialect, targets in speakers.items())


def markdown(results: Results) -> str:
    by_target: dict[str, list[Result]] = {name: [] for name in results.targets}
    for result in results.results:
        by_target.setdefault(result.environment_key, []).append(result)
    targets = (
        [name, wording.setting(results.info(own[0])), results.info(own[0]).cpu, wording.counts(own)]
        for name, own in by_target.items()
        if own
    )
    decision = gate.decide(results)
    parts = [
        "# qconform results",
        "\n".join([f"**{decision.headline}**", *(f"- {_plain(reason)}" for reason in decision.reasons)]),
        f"{wording.closing_line(results)} Written by `qconform report`.",
        *(part for model in checkpoints.inspected(results) for part in _model(model)),
        *_scores(results),
        "## Findings",
        *_findings(results),
        *(f"- Known deviation that did not occur: {_plain(entry)}" for entry in results.stale),
        "## Targets",
        _markdown_table(["target", "version", "CPU", "results"], targets),
        "## Dialects",
        _markdown_table(["op", "targets", "causes"], _dialects(results)),
    ]
    return "\n\n".join(parts) + "\n"


def junit(results: Results) -> bytes:
    """One suite a target. Known deviations are skipped, as pytest writes an xfail."""
    root = ElementTree.Element("testsuites", name="qconform")
    suites: dict[str, ElementTree.Element] = {}

    def add(suite: str, name: str, seconds: float, tag: str | None, message: str, text: str = "") -> None:
        if suite not in suites:
            suites[suite] = ElementTree.SubElement(root, "testsuite", name=suite)
        case = ElementTree.SubElement(suites[suite], "testcase", classname=suite, name=name, time=f"{seconds:.6f}")
        if tag:
            ElementTree.SubElement(case, tag, message=message).text = text

    models = {(model.environment, *model.command): model for model in results.models}
    for result in results.results:
        where = result.environment_key, result.case, result.seconds
        if gate.fails(result, models.get((result.environment_key, *result.command))) or result.is_new:
            text = f"{wording.describe(result, results)}\n{result.stderr}".strip()
            add(*where, "error" if result.verdict in BROKE else "failure", result.verdict, text)
        elif result.known:
            add(*where, "skipped", f"known {result.verdict}: {', '.join(result.explanation) or result.message}")
        else:
            add(*where, "skipped" if result.verdict in SKIPPED else None, f"{result.verdict}: {result.message}")
    decision = gate.decide(results)
    if decision.status == 2 or (
        decision.status and root.find("*/*/failure") is None and root.find("*/*/error") is None
    ):
        add("qconform", "the gate", 0, "error" if decision.status == 2 else "failure", "; ".join(decision.reasons))
    for element in (root, *suites.values()):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped",) * 2):
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    return _NOT_XML.sub("\ufffd", ElementTree.tostring(root, "unicode")).encode()


def _inert(value: object) -> object:
    """Keep a spreadsheet from reading text as a formula."""
    risky = isinstance(value, str) and (value.lstrip()[:1] in tuple("=+-@") or value[:1] in tuple("\t\r"))
    return f"'{value}" if risky else value


def table(results: Results) -> str:
    out = io.StringIO()
    writer = csv.writer(out)
    same = ["case", "op", "target", "device", "verdict", "known", "native", "api", "mismatches", "elements"]
    same += ["max_abs_error", "seconds", "message"]
    writer.writerow(
        [
            *same,
            "explanation",
            "expected",
            "actual",
            "version",
            "cpu",
            "run_complete",
            "worse",
            "run_status",
            "beyond_rounding",
        ]
    )
    status = gate.decide(results).status
    for result in results.results:
        info, worst = results.info(result), result.worst
        row = [*(getattr(result, name) for name in same), " ".join(result.explanation)]
        row += [
            worst and worst.expected,
            worst and worst.actual,
            info.version,
            info.cpu,
            results.complete,
            result.worse,
            status,
            result.beyond_rounding,
        ]
        writer.writerow(map(_inert, row))
    return out.getvalue()
