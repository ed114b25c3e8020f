"""Drafting a known-deviations file from a run."""

import glob
import json
import math
from collections import defaultdict
from typing import Any

from packaging.version import InvalidVersion, Version

from qconform.errors import UserError
from qconform.known import FORMAT, UNEXPLAINED, causes_of, range_problem
from qconform.reference.registry import OPS
from qconform.reference.rules import CONVENTIONS
from qconform.results import BROKE, Result, Results


def draft(results: Results, versions: str | None = None) -> str:
    """TOML that accepts every new finding of the run, and as little else as entries can.

    `versions` is the range of every entry, in place of the one version that ran.
    """
    if versions is not None and (problem := range_problem(versions)):
        raise UserError(f"--versions: {problem}")
    groups: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    refused: set[str] = set()
    for result in results.results:
        if result.is_new and not _can_be_accepted(result):
            refused.add(f"# No entry can accept {_toml(result.case)}: its op or cause is not one that entries name.\n")
        elif result.is_new:
            accepted = versions or _versions(results.info(result).version)
            message = result.message.partition("\n")[0][:80] if result.verdict not in ("crash", "timeout") else ""
            for cause in causes_of(result):
                groups[result.target, accepted, result.device, result.op, cause, message].append(result)
    entries = (_entry(*key, members=members, results=results) for key, members in sorted(groups.items()))
    return "\n".join([f"format = {FORMAT}\n", *sorted(refused), *entries])


def _can_be_accepted(result: Result) -> bool:
    """`inspect` also names what is wrong with a model's file."""
    return result.op in OPS and all(name in CONVENTIONS for name in result.explanation)


def _versions(version: str) -> str:
    try:
        return f"=={Version(version).public}"
    except InvalidVersion:
        return "*"


def _entry(*key: str, members: list[Result], results: Results) -> str:
    target, versions, device, op, cause, message = key
    fields: dict[str, Any] = {"target": target, "versions": versions, "device": device, "op": op, "cause": cause}
    if cause in (UNEXPLAINED, *BROKE):
        fields["cases"] = sorted({glob.escape(result.case) for result in members})
    if cause == UNEXPLAINED:
        fields["max_abs_error"] = max(result.error_size for result in members)
    if message:
        fields["message"] = message
    described = results.causes.get(cause)
    warning = "A fault. " if described and described.fault else ""
    fields["reason"] = f"Not reviewed yet. {warning}{described.description if described else ''}".strip()
    return "[[known]]\n" + "".join(f"{name} = {_toml(value)}\n" for name, value in fields.items())


def _toml(value: Any) -> str:
    return "inf" if value == math.inf else json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
