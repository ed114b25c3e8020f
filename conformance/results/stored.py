"""`results.json`: writing it, and reading it in any format that a release has written."""

from collections import defaultdict
from pathlib import Path

import msgspec
from msgspec.structs import replace

from qconform.base.errors import UserError
from qconform.base.files import check_format, convert, read_json, write_whole
from qconform.results.records import CUT_OFF, FORMAT, Plan, Results


def write_results(results: Results, path: Path) -> None:
    """Write one plan or result a line: a large file stays easy to search and to compare."""
    head = msgspec.json.format(msgspec.json.encode(replace(results, format=FORMAT, plans=[], results=[])))
    text, encoder = bytearray(head[: head.rindex(b',\n  "plans": [')]), msgspec.json.Encoder()
    for name, rows in ((b"plans", results.plans), (b"results", results.results)):
        text += b',\n  "%s": [' % name
        for place, row in enumerate(rows):
            text += b",\n    " if place else b"\n    "
            encoder.encode_into(row, text, -1)
        text += b"\n  ]"
    text += b"\n}\n"
    write_whole(path, text)


def read_results(path: Path) -> Results:
    """Read a results file, or the one in a folder."""
    if path.is_dir():
        if not (path / "results.json").exists():
            raise UserError(f"{path}: holds no results.json; name the folder that a run's --out received")
        path /= "results.json"
    document = read_json(path, "run again to write it anew")
    check_format(path, document, FORMAT)
    results = convert(path, document, Results)
    return _from_format_1(results) if results.format == 1 else results


def _from_format_1(old: Results) -> Results:
    """Format 1 has no plans, so a run is taken to have asked for what it holds."""
    asked: dict[tuple[str, str, int, str, bool], list[str]] = defaultdict(list)
    for r in old.results:
        if not r.kernel:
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
        replace(r, in_float=True) if r.kernel and r.unchecked == {"y": "it computes in float"} else r
        for r in old.results
    ]
    return old
