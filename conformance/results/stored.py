"""`results.json`: writing it, and reading it in any format that a release has written."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from qconform.base.errors import UserError
from qconform.base.files import check_format, convert, read_json, write_whole
from qconform.results.records import CUT_OFF, FORMAT, LayerResult, Plan, Result, Results, SweepResult, place_in_file

#: Every row has these, whatever its kind. Its other fields are left out where they are empty.
_IN_EVERY_ROW: dict[str, Any] = {
    **dict.fromkeys(["case", "op", "target", "device", "verdict", "api", "environment"], ""),
    **dict.fromkeys(["fingerprint", "digest", "basis", "message", "stderr", "kernel", "note"], ""),
    **dict.fromkeys(["explanation", "alternatives", "known_reasons", "command", "examples", "plots", "flaws"], ()),
    **dict.fromkeys(["known", "contradicted", "exhaustive"], False),
    **dict.fromkeys(["max_abs_error", "worst", "steps", "bound", "spec", "beyond_rounding"]),
    **dict.fromkeys(["seed", "elements", "mismatches"], 0),
    **{name: {} for name in ("params", "worst_inputs", "unjudged", "unchecked", "metrics")},
    "native": True,
    "seconds": 0.0,
}


class Lacker(Struct, frozen=True, kw_only=True, omit_defaults=True):
    target: str
    environment: str
    reason: str
    not_yet: bool = False


class Lacking(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Cases whose op or format some targets do not have. It stands for an `unsupported` result of each on each."""

    op: str
    device: str
    seed: int = 0
    spec: str | None = None
    targets: list[Lacker]
    cases: list[str]

    def result(self, lacker: Lacker, case: str) -> Result:
        return Result(
            case=case,
            op=self.op,
            target=lacker.target,
            device=self.device,
            verdict="unsupported",
            environment=lacker.environment,
            spec=self.spec,
            seed=self.seed,
            message=lacker.reason,
            not_yet=lacker.not_yet,
            lacked=True,
        )


class ResultsFile(Results, kw_only=True):
    """`results.json`. A result is a row of `results`, or a case under `lacking`."""

    lacking: list[Lacking] = msgspec.field(default_factory=list)


def write_results(results: Results, path: Path) -> None:
    """Write one plan or result a line: a large file stays easy to search and to compare."""
    head = msgspec.json.format(msgspec.json.encode(replace(results, format=FORMAT, plans=[], results=[])))
    text, encoder = bytearray(head[: head.rindex(b',\n  "plans": [')]), msgspec.json.Encoder()
    lacking, own = _folded(results.results)
    for name, rows in ((b"plans", results.plans), (b"lacking", lacking), (b"results", map(_row, own))):
        text += b',\n  "%s": [' % name
        for place, row in enumerate(rows):
            text += b",\n    " if place else b"\n    "
            encoder.encode_into(row, text, -1)
        text += b"\n  ]"
    text += b"\n}\n"
    write_whole(path, text)


def _row(result: Result) -> dict[str, Any]:
    own = {name: value for name, value in msgspec.to_builtins(result).items() if value or name in _IN_EVERY_ROW}
    return {**_IN_EVERY_ROW, "exhaustive": isinstance(result, SweepResult), **own}


def _folded(results: Sequence[Result]) -> tuple[list[Lacking], list[Result]]:
    """A result that would not be read back the same keeps its row, as one of which a baseline has more to say."""
    cases: dict[tuple[str, str, int, str | None, Lacker], list[str]] = defaultdict(list)
    rows = []
    for r in results:
        lacker = Lacker(target=r.target, environment=r.environment, reason=r.message, not_yet=r.not_yet)
        entry = Lacking(op=r.op, device=r.device, seed=r.seed, spec=r.spec, targets=[], cases=[])
        if entry.result(lacker, r.case) == r:
            cases[r.op, r.device, r.seed, r.spec, lacker].append(r.case)
        else:
            rows.append(r)
    entries: dict[tuple[object, ...], Lacking] = {}
    for (op, device, seed, spec, lacker), names in cases.items():
        entry = Lacking(op=op, device=device, seed=seed, spec=spec, targets=[], cases=names)
        entries.setdefault((op, device, seed, spec, *names), entry).targets.append(lacker)
    return sorted(entries.values(), key=lambda entry: entry.op), rows


def read_results(path: Path) -> Results:
    """Read a results file, or the one in a folder."""
    if path.is_dir():
        if not (path / "results.json").exists():
            raise UserError(f"{path}: holds no results.json; name the folder that a run's --out received")
        path /= "results.json"
    document = read_json(path, "run again to write it anew")
    check_format(path, document, FORMAT)
    for row in document.get("results") if isinstance(document.get("results"), list) else ():
        if isinstance(row, dict) and "kind" not in row:
            row["kind"] = _kind_in_format_1(row)
    fields = asdict(convert(path, document, ResultsFile))
    lacking, results = fields.pop("lacking"), Results(**fields)
    if lacking:
        unfolded = (entry.result(lacker, case) for entry in lacking for lacker in entry.targets for case in entry.cases)
        results.results = sorted([*results.results, *unfolded], key=place_in_file)
    return _from_format_1(results) if results.format == 1 else results


def _kind_in_format_1(row: dict[str, Any]) -> str:
    marks = {"kernel": "layer", "exhaustive": "sweep", "metrics": "model"}
    return next((kind for name, kind in marks.items() if row.get(name)), "case")


def _from_format_1(old: Results) -> Results:
    """Format 1 has no plans, so a run is taken to have asked for what it holds."""
    asked: dict[tuple[str, str, int, str, bool], list[str]] = defaultdict(list)
    for r in old.results:
        if not isinstance(r, LayerResult):
            asked[r.target, r.device, r.seed, old.info(r).code, r.command[:1] == ["vectors"]].append(r.case)
    old.plans = [
        Plan(
            targets={target: code},
            device=device,
            seed=seed,
            origin="vectors" if from_vectors else "run",
            shard=shard,
            cases=cases,
        )
        for (target, device, seed, code, from_vectors), cases in asked.items()
        for shard in old.shards or [""]
    ]
    old.problems = [] if old.complete else [CUT_OFF]
    old.results = [
        replace(r, in_float=True) if isinstance(r, LayerResult) and r.unchecked == {"y": "it computes in float"} else r
        for r in old.results
    ]
    return old
