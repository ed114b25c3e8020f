"""The results file."""

from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from qconform.errors import UserError
from qconform.files import check_format, convert, read_json, write_whole

FORMAT = 1

Verdict = Literal["exact", "close", "convention", "deviates", "unsupported", "error", "crash", "timeout", "not_run"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
PASSED = ("exact", "close")
DIFFERED = ("convention", "deviates")
BROKE = ("error", "crash", "timeout")
SKIPPED = ("unsupported", "not_run")
NOTHING_TO_JUDGE = "none of the outputs has a defined value to compare with"

#: Strict JSON has no NaN or infinity, so they are the strings "nan", "inf" and "-inf".
Number = int | float | str


class Worst(Struct, frozen=True):
    output: str
    index: list[int]
    expected: Number
    actual: Number


class Example(Struct, frozen=True):
    """One mismatch of an exhaustive sweep."""

    inputs: dict[str, Number]
    expected: Number
    actual: Number


class Plot(Struct, frozen=True):
    kind: Literal["lines", "steps", "bars"]
    title: str
    x_label: str
    x: list[Number]
    series: dict[str, list[Number]]
    #: What each point is, where its x does not say.
    names: list[str] = []


class Flaw(Struct, frozen=True):
    """What a model file gets wrong in one layer."""

    name: str
    message: str
    advice: str
    #: The layer cannot compute what was meant. Otherwise it is a warning.
    serious: bool = False


class Result(Struct, frozen=True, kw_only=True):
    """One case on one target. docs/results.md describes the fields."""

    case: str
    op: str
    target: str
    device: str
    verdict: Verdict
    explanation: list[str] = []
    known: bool = False
    api: str = ""
    native: bool = True
    #: By stage, the device on which the framework says that it computed.
    devices: dict[str, str] = {}
    seconds: float = 0.0
    max_abs_error: float | None = None
    worst: Worst | None = None
    environment: str = ""
    spec: str | None = None
    #: The words after `qconform` that give this result again, if it does not come from a spec.
    command: list[str] = []
    seed: int = 0
    fingerprint: str = ""
    digest: str = ""
    params: dict[str, Any] = {}
    elements: int = 0
    mismatches: int = 0
    #: The sum of the mismatches' finite errors, and how many have no finite one.
    total_error: float = 0.0
    not_finite: int = 0
    #: How many outputs it gave that a target is free to leave out.
    optional_outputs: int = 0
    steps: int | None = None
    worst_inputs: dict[str, Number] = {}
    bound: float | None = None
    basis: str = ""
    alternatives: list[list[str]] = []
    contradicted: bool = False
    #: Its conventions are legitimate, but their effect on this case is too large to be.
    gross: bool = False
    unjudged: dict[str, list[Number]] = {}
    unchecked: dict[str, str] = {}
    known_reasons: list[str] = []
    exhaustive: bool = False
    examples: list[Example] = []
    metrics: dict[str, Number] = {}
    plots: list[Plot] = []
    message: str = ""
    stderr: str = ""
    #: These three are for a layer of a model.
    kernel: str = ""
    note: str = ""
    flaws: list[Flaw] = []

    @property
    def is_finding(self) -> bool:
        return self.verdict in DIFFERED or self.verdict in BROKE

    @property
    def is_new(self) -> bool:
        return self.is_finding and not self.known

    @property
    def is_flawed(self) -> bool:
        return any(flaw.serious for flaw in self.flaws)

    @property
    def error_size(self) -> float:
        """`max_abs_error`, with infinity where there is no finite one."""
        return float("inf") if self.max_abs_error is None else self.max_abs_error

    @property
    def environment_key(self) -> str:
        """Its entry under `targets`."""
        return self.environment or self.target


class TargetInfo(Struct, frozen=True, kw_only=True):
    """Where a target ran."""

    framework: str = ""
    device: str = "cpu"
    version: str = ""
    python: str = ""
    numpy: str = ""
    system: str = ""
    cpu: str = ""
    instruction_sets: list[str] = []
    gpu: str = ""
    threads: int | None = None
    #: The adapter's file, if it was named in place of a target.
    adapter: str = ""
    #: `--python` or `--pin`, as they were given.
    options: list[str] = []
    #: Whatever else the adapter tells of its framework.
    details: dict[str, str] = {}
    environment_variables: dict[str, str] = {}
    #: Why it could not run, and how to change that.
    missing: str = ""


class Cause(Struct, frozen=True):
    description: str
    fault: bool
    advice: str = ""


class Inspection(Struct, frozen=True, kw_only=True):
    """One model on one target. Its layers are the results with the same `environment` and `command`."""

    model: str
    environment: str
    command: list[str]
    #: Where the inputs come from, in words.
    inputs: str
    float_model: str = ""
    #: How many nodes are no layers of their own.
    moves: int = 0
    #: How exposing the tensors changed the run; empty if it did not.
    disturbance: str = ""
    #: A layer that deviates fails the run, known or not.
    strict: bool = False


class Results(Struct, kw_only=True):
    format: int = FORMAT
    complete: bool
    qconform: str = ""
    targets: dict[str, TargetInfo] = {}
    #: Every convention that the results name, so that the file can be read on its own.
    causes: dict[str, Cause] = {}
    #: Known deviations that this run should have met and did not.
    stale: list[str] = []
    #: The parts of a split run that this file holds, such as "2/4".
    shards: list[str] = []
    models: list[Inspection] = []
    results: list[Result]

    @property
    def failed(self) -> bool:
        """Whether the exit status is 1."""
        strictly = (layer for model in self.models if model.strict for layer in self.layers(model))
        return any(r.is_new or r.is_flawed for r in self.results) or any(r.verdict == "deviates" for r in strictly)

    def layers(self, model: Inspection) -> list[Result]:
        return [r for r in self.results if r.command == model.command and r.environment_key == model.environment]

    def info(self, result: Result) -> TargetInfo:
        return self.targets.get(result.environment_key) or TargetInfo(device=result.device)


def write_results(results: Results, path: Path) -> None:
    """Write one result a line: a large file stays easy to search and to compare."""
    head = msgspec.json.format(msgspec.json.encode(replace(results, results=[])))
    text, encoder = bytearray(head.removesuffix(b"]\n}")), msgspec.json.Encoder()
    for place, result in enumerate(results.results):
        text += b",\n    " if place else b"\n    "
        encoder.encode_into(result, text, -1)
    text += b"\n  ]\n}\n"
    write_whole(path, text)


def read_results(path: Path) -> Results:
    """Read a results file, or the one in a folder."""
    if path.is_dir():
        path /= "results.json"
    document = read_json(path, "run again to write it anew")
    check_format(path, document, FORMAT)
    return convert(path, document, Results)


def find_results(path: Path) -> list[Path]:
    """A results file; or a folder's own; or failing that, all that lie below the folder."""
    if not path.is_dir() or (path / "results.json").exists():
        return [path]
    if found := sorted(path.rglob("results.json")):
        return found
    raise UserError(f"{path}: holds no results.json; name the folder that a run's --out received")
