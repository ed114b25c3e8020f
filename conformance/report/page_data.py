"""The results as the report's scripts read them: in columns, each of which stores a distinct value once.

The index is all that the list and its filters need. The details are far larger, so they are compressed, and unpacked
when a case is first opened.
"""

import base64
import gzip
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from markupsafe import Markup

from qconform.report import findings, terms, wording
from qconform.results.records import LayerResult, ModelResult, Result, Results

Columns = Mapping[str, Callable[[Result], Any]]


def index(results: Results) -> Markup:
    seen: dict[str, dict[tuple[str, str], int]] = defaultdict(dict)

    def outputs(result: Result) -> int:
        """Two results of one case have the same number if they gave the same for the same inputs. 0 is no output."""
        numbers = seen[result.case]
        return numbers.setdefault((result.fingerprint, result.digest), len(numbers) + 1) if result.digest else 0

    columns: Columns = {
        "case": lambda result: result.case,
        "op": lambda result: result.op,
        "target": lambda result: result.environment_key,
        "verdict": lambda result: result.verdict,
        "status": lambda result: (
            f"same as {result.same_as}" if result.same_as else "new" if result.is_new else "known" * result.known
        ),
        "causes": lambda result: [heading.name for heading in findings.headings(result, results)],
        "marks": lambda result: [
            *["not native"] * (not result.native),
            *["partly checked"] * bool(result.unchecked),
            *["within rounding"] * (result.beyond_rounding == 0),
        ],
        "beyond": lambda result: result.beyond_rounding or 0,
        "api": lambda result: result.api,
        "message": lambda result: result.message[:300],
        "outputs": outputs,
    }
    document = {
        "table": _table(results, columns),
        "environments": {name: wording.environment(info) for name, info in results.targets.items()},
        "terms": terms.VERDICTS | terms.WORDS,
    }
    # Nothing in a case name or a framework's message may end the script element.
    return Markup(msgspec.json.encode(document).decode().replace("<", "\\u003c"))


def details(results: Results) -> str:
    columns: Columns = {
        "difference": lambda result: wording.difference(result) if result.worst else result.message,
        "inputs": wording.inputs,
        "extent": wording.extent,
        "bound": wording.bound,
        "causes": lambda result: list(findings.headings(result, results)) if result.explanation else [],
        "notes": lambda result: [
            *wording.flaws(result),
            *wording.caveats(result),
            *(f"known: {text}" for text in result.known_reasons),
            *(f"source: {standing.source}" for standing in result.standings.values()),
        ],
        "params": wording.params,
        "metrics": lambda result: result.metrics if isinstance(result, ModelResult | LayerResult) else {},
        "plots": lambda result: result.plots,
        "stderr": lambda result: result.stderr,
        "command": lambda result: wording.command(result, results.info(result)),
    }
    return base64.b64encode(gzip.compress(msgspec.json.encode(_table(results, columns)), 6, mtime=0)).decode()


def _table(results: Results, columns: Columns) -> dict[str, dict[str, list[Any]]]:
    """What a target lacks is in the matrix, and has no rows."""
    listed = [result for result in results.results if not result.lacked or result.worse]
    table: dict[str, dict[str, list[Any]]] = {}
    for name, read in columns.items():
        distinct: dict[bytes, int] = {}
        rows = [distinct.setdefault(msgspec.json.encode(read(result)), len(distinct)) for result in listed]
        table[name] = {"values": [msgspec.Raw(value) for value in distinct], "rows": rows}
    return table
