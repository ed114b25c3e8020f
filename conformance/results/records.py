"""The results file."""

from typing import Any, Literal, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import asdict

FORMAT = 2

Verdict = Literal["exact", "close", "convention", "deviates", "unsupported", "error", "crash", "timeout", "not_run"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
PASSED = ("exact", "close")
DIFFERED = ("convention", "deviates")
BROKE = ("error", "crash", "timeout")
SKIPPED = ("unsupported", "not_run")
UNEXPLAINED = "unexplained"
CUT_OFF = "the run was cut off; finish it with --resume"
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


class Glimpse(Struct, frozen=True):
    """An input: all of its values if they are few, and otherwise the first."""

    shape: list[int]
    values: list[Number]


class Plot(Struct, frozen=True):
    kind: Literal["lines", "steps", "bars"]
    title: str
    x_label: str
    x: list[Number]
    series: dict[str, list[Number]]
    #: What each point is, where its x does not say.
    names: list[str] = []


class Nearest(Struct, frozen=True):
    """The arithmetic that comes closest to a result which none reproduces."""

    conventions: list[str]
    misses: int
    #: Where those elements lie, in words, such as "the last 3 channels".
    pattern: str = ""


class Standing(Struct, frozen=True):
    """How a fault's arithmetic stands to what the framework promises, from its known entry."""

    kind: Literal["fault", "documented", "unspecified"]
    source: str


class Flaw(Struct, frozen=True):
    """What a model file gets wrong in one layer."""

    name: str
    message: str
    advice: str
    #: The layer cannot compute what was meant. Otherwise it is a warning.
    serious: bool = False


class Result(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", tag="case"):
    """One case on one target, and what the other kinds share with it. docs/results.md describes the fields."""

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
    #: How many elements no sound order and precision of the op's arithmetic can give. None unless it differs.
    beyond_rounding: int | None = None
    nearest: Nearest | None = None
    #: What could not be told apart, because the target declined probes.
    untold: str = ""
    #: The sum of the mismatches' finite errors, and how many have no finite one.
    total_error: float = 0.0
    not_finite: int = 0
    #: How many outputs it gave that a target is free to leave out.
    optional_outputs: int = 0
    steps: int | None = None
    worst_inputs: dict[str, Number] = {}
    #: Of a finding, those inputs that `worst_inputs` does not have.
    inputs: dict[str, Glimpse] = {}
    #: Its case is everyday data, not aimed at any fault.
    ordinary: bool = False
    #: It is a finding on a tensor or a scale that is empty, not finite, huge or tiny.
    extreme: bool = False
    bound: float | None = None
    basis: str = ""
    alternatives: list[list[str]] = []
    contradicted: bool = False
    #: Its conventions are legitimate, but their effect on this case is too large to be.
    gross: bool = False
    unjudged: dict[str, list[Number]] = {}
    unchecked: dict[str, str] = {}
    known_reasons: list[str] = []
    #: By cause, for those whose known entry has one.
    standings: dict[str, Standing] = {}
    #: The user's own known deviations, and not only the built-in ones, accept its faults.
    excused: bool = False
    #: It is new only for its version: the built-in known deviations have it for this, the tested release.
    same_as: str = ""
    #: A baseline lists it, and it is no worse.
    pinned: bool = False
    #: How it is worse than the baseline.
    worse: str = ""
    #: It is `not_run` because a target that was running has stopped.
    cut_off: bool = False
    #: It is `unsupported` by the adapter, which says nothing of the framework.
    not_yet: bool = False
    #: It is `unsupported` because the target has no such op, or no such block format, at all.
    lacked: bool = False
    plots: list[Plot] = []
    message: str = ""
    stderr: str = ""

    @property
    def is_finding(self) -> bool:
        return self.verdict in DIFFERED or self.verdict in BROKE

    @property
    def is_new(self) -> bool:
        return bool(self.worse) or (self.is_finding and not self.known)

    @property
    def is_compared(self) -> bool:
        return self.verdict not in SKIPPED

    @property
    def causes(self) -> list[str]:
        """What a known deviation must name to accept it."""
        if not self.is_finding:
            return []
        return [self.verdict] if self.verdict in BROKE else self.explanation or [UNEXPLAINED]

    @property
    def error_size(self) -> float:
        """`max_abs_error`, with infinity where there is no finite one."""
        return float("inf") if self.max_abs_error is None else self.max_abs_error

    @property
    def framework(self) -> str:
        return self.target.partition("/")[0]

    @property
    def environment_key(self) -> str:
        """Its entry under `targets`."""
        return self.environment or self.target


class SweepResult(Result, frozen=True, kw_only=True, tag="sweep"):
    """Every possible input of one case."""

    #: The first mismatches.
    examples: list[Example] = []


class ModelResult(Result, frozen=True, kw_only=True, tag="model"):
    """A whole model, through a framework's workflow."""

    metrics: dict[str, Number] = {}


class LayerResult(Result, frozen=True, kw_only=True, tag="layer"):
    """One layer of an inspected model."""

    kernel: str = ""
    #: It computes in float between quantized layers, so there is nothing to check.
    in_float: bool = False
    #: It is known from the file alone: it is in a body, a branch or a signature whose tensors no run showed.
    hidden: bool = False
    multiply_adds: int = 0
    note: str = ""
    flaws: list[Flaw] = []
    #: The setting that avoids its fault, as tried on this model.
    remedy: str = ""
    #: How the user's tool leaves it in float, if it loses the most signal.
    in_float_by: str = ""
    metrics: dict[str, Number] = {}


AnyResult = Result | SweepResult | ModelResult | LayerResult
Kind = TypeVar("Kind", bound=Result)


def as_kind(kind: type[Kind], result: Result, **changes: Any) -> Kind:
    return kind(**asdict(result) | changes)


def place_in_file(result: Result) -> tuple[str, str]:
    """The key of a stable sort, in which the layers of a model keep their order."""
    return ("", "") if isinstance(result, LayerResult) else (result.case, result.environment_key)


def flaws_of(result: Result) -> list[Flaw]:
    return result.flaws if isinstance(result, LayerResult) else []


def is_flawed(result: Result) -> bool:
    return any(flaw.serious for flaw in flaws_of(result))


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
    #: Of the adapter's source, and of the names and versions of the packages around it.
    adapter_digest: str = ""
    packages_digest: str = ""
    #: Its files have changed since, and `--resume` was not asked to run these cases again.
    outdated: bool = False
    #: `--python` or `--pin`, as they were given.
    options: list[str] = []
    #: Whatever else the adapter tells of its framework.
    details: dict[str, str] = {}
    environment_variables: dict[str, str] = {}
    #: Why it could not run, and how to change that.
    missing: str = ""

    @property
    def code(self) -> str:
        """What the parts of one run must share. Their machines may differ, and each may build the code anew."""
        return f"{self.version} {self.adapter_digest}".strip()


class Plan(Struct, frozen=True, kw_only=True):
    """What one command asked for: each of `cases` on each of `targets`."""

    #: By name, with the `code` that ran.
    targets: dict[str, str]
    device: str = "cpu"
    seed: int = 0
    #: A baseline's plan asks for what was compared when it was drafted. That of vectors asks for every output.
    origin: Literal["run", "vectors", "baseline"] = "run"
    #: Its part of a split run, such as "2/4", and a digest of the cases of all parts.
    shard: str = ""
    split: str = ""
    #: The spec files and folders, and the values of `--target`, `--op` and `--case`.
    specs: list[str] = []
    named_targets: list[str] = []
    named_ops: list[str] = []
    named_cases: list[str] = []
    cases: list[str]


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
    #: How many nodes compute in float, outside any quantized region.
    float_nodes: int = 0
    #: Where NaN first appears, if it reaches an output although the inputs are finite.
    nan: str = ""
    #: What was done to the inputs to make them fit the model.
    conversions: list[str] = []
    #: The execution providers that ran its nodes, in words.
    providers: str = ""
    #: By output, in dB, against the float model.
    output_sqnr: dict[str, Number] = {}
    #: Of a classifier: in how many rows the top class is the float model's, and how many rows there are.
    top_class: list[int] = []
    #: What was tried to find where the signal is lost, and at what cost, in words.
    experiments: str = ""
    #: It is the weights of a model alone. Its layers are tensors, and nothing ran.
    checkpoint: bool = False
    #: The float model's matrices that a checkpoint has nothing for.
    left_out: list[str] = []
    #: A layer that deviates fails the run, whoever accepts it.
    strict: bool = False
    allow_unchecked: bool = False


class Results(Struct, kw_only=True):
    format: int = FORMAT
    complete: bool
    qconform: str = ""
    #: The gate's decision, for other programs. qconform decides anew whenever it reads the file.
    status: int | None = None
    reasons: list[str] = []
    #: What went wrong that neither a plan nor a result shows.
    problems: list[str] = []
    targets: dict[str, TargetInfo] = {}
    #: Every convention that the results name, so that the file can be read on its own.
    causes: dict[str, Cause] = {}
    #: Known deviations that this run should have met and did not.
    stale: list[str] = []
    #: The parts of a split run that this file holds, such as "2/4".
    shards: list[str] = []
    models: list[Inspection] = []
    plans: list[Plan] = []
    results: list[AnyResult]

    def layers(self, model: Inspection) -> list[LayerResult]:
        layers = (result for result in self.results if isinstance(result, LayerResult))
        return [r for r in layers if r.command == model.command and r.environment_key == model.environment]

    def cases(self) -> list[Result]:
        """The results that are no layers of a model."""
        commands = [model.command for model in self.models]
        return [result for result in self.results if result.command not in commands]

    def info(self, result: Result) -> TargetInfo:
        return self.targets.get(result.environment_key) or TargetInfo(device=result.device)
