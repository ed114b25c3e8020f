"""A whole checkpoint, one tensor at a time. What one tensor cannot tell alone is settled by the others at the end."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from qconform.base.errors import UserError
from qconform.checkpoints.judging.damage import CAUSES
from qconform.checkpoints.originals import Originals, kind_of
from qconform.checkpoints.reading.gguf_files import read_gguf
from qconform.checkpoints.reading.paths import is_checkpoint, is_gguf
from qconform.checkpoints.reading.safetensors_files import read_safetensors
from qconform.checkpoints.reading.stored import Checkpoint, Quantized
from qconform.checkpoints.tensors import FEW_DOUBTS, TARGET, Draft, check, missing, unchecked
from qconform.results import outcome
from qconform.results.known import Known
from qconform.results.records import Flaw, Inspection, LayerResult, Results, TargetInfo

#: So many tensors of one format tell how the checkpoint was made.
_ENOUGH_PEERS = 3
#: So many cells that pass a test tell that it holds.
_ENOUGH_CELLS = 16


def read(path: Path) -> Checkpoint:
    return read_gguf(path) if is_gguf(path) else read_safetensors(path)


def read_floats(path: Path) -> Checkpoint:
    if path.exists() and not is_checkpoint(path):
        raise UserError(f"--float: {path} is no safetensors or GGUF file; give the float weights as one of those")
    floats = read(path)
    if quantized := [name for name, tensor in floats.tensors.items() if isinstance(tensor, Quantized)]:
        raise UserError(
            f"--float: {path} is itself quantized, as {quantized[0]} shows; give the model that it came from"
        )
    return floats


def examine(
    checkpoint: Checkpoint, floats: Checkpoint | None, known: Known, advance: Callable[[float, str], None]
) -> Results:
    originals, drafts = Originals(checkpoint, floats) if floats else None, []
    if originals and floats and not any(map(originals.of, checkpoint.tensors)):
        examples = " and ".join(next(iter(each.tensors), "nothing") for each in (checkpoint, floats))
        raise UserError(
            f"--float: no tensor of {floats.path} pairs with one of {checkpoint.path}, such as {examples}; "
            "give the model that it came from"
        )
    with np.errstate(all="ignore"):
        for name in checkpoint.tensors:
            drafts.append(check(name, checkpoint, originals))
            advance(1, name)
    drafts += map(missing, originals.missing() if originals else ())
    for settle in (_lone_doubts, _smoothing, _odd_ones, _unknown_conversions):
        settle(drafts, checkpoint)

    info, command = TargetInfo(), ["inspect", str(checkpoint.path), *(["--float", str(floats.path)] if floats else [])]
    name = checkpoint.path.resolve().name.removesuffix(".index.json")
    stem = name if checkpoint.path.is_dir() else Path(name).stem
    layers = [replace(draft.result, case=f"{stem}/{draft.result.case}", command=command) for draft in drafts]
    results = outcome.assemble([], {TARGET: info}, complete=True)
    results.results = [_accepted(layer, known, info) for layer in layers]
    results.causes = outcome.causes(layers) | {
        n: CAUSES[n] for layer in layers for n in layer.explanation if n in CAUSES
    }
    results.models = [
        Inspection(
            model=str(checkpoint.path),
            environment=TARGET,
            command=command,
            inputs="",
            float_model=str(floats.path) if floats else "",
            checkpoint=True,
            left_out=originals.left_out() if originals else [],
        )
    ]
    if floats and (problem := _other_model(drafts)):
        results.problems = [
            f"--float: {floats.path} seems to be another model, since {problem}; give the one that was quantized"
        ]
    return results


def _accepted(layer: LayerResult, known: Known, info: TargetInfo) -> LayerResult:
    """A tool's own legitimate arithmetic is what its checkpoint should hold."""
    if layer.verdict == "convention":
        layer = replace(layer, known=True, known_reasons=[f"It is the arithmetic of {layer.api}."])
    marked = known.mark(layer, info)
    assert isinstance(marked, LayerResult)
    return marked


def _unknown_conversions(drafts: Sequence[Draft], checkpoint: Checkpoint) -> None:
    """Where we do not know the converter, what it does to every layer alike is no damage."""
    fitting = {kind_of(draft.result.case) for draft in drafts if not (draft.is_foreign and draft.is_unlike)}
    for draft in drafts:
        if kind_of(draft.result.case) not in fitting:
            reason = (
                f"qconform does not know what the converter does to it for {checkpoint.architecture or 'this model'}"
            )
            draft.result = unchecked(draft.result, reason, is_quantized=not draft.is_float)


def _lone_doubts(drafts: Sequence[Draft], checkpoint: Checkpoint) -> None:
    """Another arithmetic would show in many cells. One or two, where all others pass a strict test, were changed."""
    passing = sum(draft.cells for draft in drafts if draft.level in ("reproduced", "nearest"))
    if sum(draft.doubts for draft in drafts) <= FEW_DOUBTS and passing >= _ENOUGH_CELLS and not _is_calibrated(drafts):
        for draft in drafts:
            draft.result = draft.if_few_doubts or draft.result


def _smoothing(drafts: Sequence[Draft], checkpoint: Checkpoint) -> None:
    """Rows and norms may be scaled only where columns are, since the two make up for each other."""
    changed = [draft for draft in drafts if draft.if_smoothed]
    if checkpoint.smoothed or any(draft.has_scaled_columns for draft in drafts):
        for draft in changed:
            draft.result = draft.if_smoothed or draft.result
    elif _is_calibrated(drafts) and sum(draft.is_float for draft in changed) > 1:
        reason = "qconform cannot tell whether calibration or damage has scaled it: no columns make up for that"
        for draft in (draft for draft in changed if draft.result.verdict == "deviates"):
            draft.result = unchecked(draft.result, reason)


def _is_calibrated(drafts: Sequence[Draft]) -> bool:
    return any(draft.level == "bounded" and not draft.result.is_finding for draft in drafts)


def _odd_ones(drafts: Sequence[Draft], checkpoint: Checkpoint) -> None:
    """A tensor that only keeps the error bound, among fellows that are plainly rounded.

    No tool of GGUF gives such a file. Other tools can calibrate single layers.
    """
    sound = [draft for draft in drafts if draft.level and draft.result.verdict != "deviates"]
    counts = Counter((draft.result.kernel, draft.level == "bounded") for draft in sound)
    for draft in sound:
        kernel, result = draft.result.kernel, draft.result
        if draft.level == "bounded" and counts[kernel, False] >= _ENOUGH_PEERS * counts[kernel, True]:
            message = f"it is not plainly rounded, as {counts[kernel, False]:,} others of its format are"
            if checkpoint.architecture is not None:
                draft.result = replace(result, verdict="deviates", mismatches=result.elements, message=message)
            elif not checkpoint.smoothed:
                advice = "That is as it should be if only this layer was calibrated. If not, quantize the model again."
                draft.result = replace(result, flaws=[Flaw("calibrated-alone", message, advice)])


def _other_model(drafts: Sequence[Draft]) -> str:
    """Quantizing leaves most float tensors as they are, so many that differ do not point at the quantizer."""
    paired = [draft.result for draft in drafts if draft.is_float and draft.result.is_compared]
    differing = sum(result.is_finding and result.mismatches > result.elements / 2 for result in paired)
    if differing > max(len(paired) / 2, _ENOUGH_PEERS - 1):
        return f"{differing:,} of the {len(paired):,} tensors that are not quantized differ"
    return ""
