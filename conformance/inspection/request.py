"""What the user asks `inspect` to do, and doing it."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from qconform.adapters.inspection.records import Outline
from qconform.base import defaults
from qconform.base.errors import UserError
from qconform.inspection.examine import assemble, examine
from qconform.inspection.inputs.images import Pixels
from qconform.inspection.inputs.samples import Samples, random_samples, read_samples
from qconform.inspection.model import ONNX, Format, format_of, targets_for
from qconform.inspection.runtime import Runtime
from qconform.inspection.signal.blame import Progress
from qconform.results.known import Known
from qconform.results.records import Results
from qconform.run.executor import Settings
from qconform.run.session import Session
from qconform.targets.environments.locate import locate
from qconform.targets.manifest import Target


@dataclass(frozen=True)
class Request:
    model: Path
    inputs: Sequence[str] = ()
    float_model: Path | None = None
    targets: Sequence[str] = ()
    pixels: Pixels = Pixels()  # noqa: RUF009 (it is frozen)
    provider: str | None = None
    python: str | None = None
    pins: Sequence[str] = ()
    seed: int = 0
    install: bool = False
    timeout: float = defaults.TIMEOUT

    def command(self, target: Target) -> list[str]:
        """The words after `qconform` that inspect the model again on this target."""
        given: dict[str, Sequence[object]] = {
            "--inputs": self.inputs,
            "--normalize": [self.pixels.normalize],
            "--float": [self.float_model],
            "--provider": [self.provider],
            "--python": [self.python],
            "--pin": self.pins,
            "--seed": [self.seed],
        }
        words = [word for flag, values in given.items() for value in values if value for word in (flag, str(value))]
        return ["inspect", str(self.model), *words, *["--bgr"] * self.pixels.bgr, "--target", target.name]


@dataclass(frozen=True)
class Opened:
    #: For each target: the model, and the float model if there is one.
    runtimes: list[tuple[Runtime, Runtime | None]]
    outline: Outline
    samples: Samples


def runtimes_of(
    session: Session, path: Path, kind: Format, targets: Sequence[Target], scratch: Path, provider: str | None = None
) -> list[Runtime]:
    """`scratch` is a folder for copies of the model."""
    if kind != ONNX:
        return [Runtime(session, target, path, kind) for target in targets]
    from qconform.inspection.onnx_files.runtime import OnnxFile, OnnxRuntime  # onnx is slow to import

    file, settings = OnnxFile.load(path, scratch), {"provider": provider} if provider else {}
    return [OnnxRuntime(session, target, path, kind, settings, file=file) for target in targets]


@contextmanager
def opened(request: Request, known: Known, say: Callable[[str], None]) -> Iterator[Opened]:
    model, original, kind = request.model, request.float_model, format_of(request.model)
    if original and format_of(original) != kind:
        raise UserError(f"--float: {original} is not {kind}, as {model} is; export both in one format")
    targets = targets_for(model, kind, request.targets)
    frameworks = list(dict.fromkeys(target.framework for target in targets))
    if request.provider and kind != ONNX:
        raise UserError(
            f"--provider: only an ONNX file runs on execution providers; leave it out for {targets[0].name}"
        )
    if request.pixels.normalize is not None:
        request.pixels.statistics()
    locations = locate(frameworks, "cpu", list(request.pins), request.python, request.install, say)
    with (
        tempfile.TemporaryDirectory(prefix="qconform-", ignore_cleanup_errors=True) as folder,
        closing(Session(Settings(locations, seed=request.seed, timeout=request.timeout), known)) as session,
    ):
        scratch = Path(folder)
        runtimes = runtimes_of(session, model, kind, targets, scratch, request.provider)
        originals = runtimes_of(session, original, kind, targets, scratch) if original else [None] * len(targets)
        outline = runtimes[0].read()
        if request.inputs:
            samples = read_samples(request.inputs, outline.inputs, scratch, request.pixels, request.seed)
        else:
            samples = random_samples(model, outline.inputs, request.seed)
        yield Opened(list(zip(runtimes, originals, strict=True)), outline, samples)


def inspected(
    request: Request,
    model: Opened,
    progress_bar: Callable[[int], AbstractContextManager[Progress]],
    *,
    experiments: bool = True,
    strict: bool = False,
    allow_unchecked: bool = False,
) -> Results:
    inspections, layers = [], []
    with progress_bar(len(model.runtimes) * len(model.samples)) as advance:
        for runtime, original in model.runtimes:
            command = request.command(runtime.target)
            found, own = examine(
                runtime, model.outline, model.samples, original, command, advance, experiments=experiments
            )
            inspections.append(replace(found, strict=strict, allow_unchecked=allow_unchecked))
            layers += own
    infos = {runtime.target.name: runtime.session.info(runtime.target.framework) for runtime, _ in model.runtimes}
    return assemble(inspections, layers, infos)
