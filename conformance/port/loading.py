"""What changes when weights that one library quantized are loaded by another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qconform.port.display import movement
from qconform.port.sides import Pairing, Sides
from qconform.reference.blocks.blockwise.schemes import dequantized
from qconform.reference.core.arguments import InvalidArgument
from qconform.reference.core.arrays import Array, f64
from qconform.reference.core.registry import OPS, Arguments
from qconform.reference.tensors.blockwise.blocking import Blocking
from qconform.reference.tensors.blockwise.formats import BLOCK_FORMATS
from qconform.reference.tensors.blockwise.inputs import PART_TYPES
from qconform.report.wording import percent
from qconform.results.records import BROKE
from qconform.results.reply import Reply
from qconform.spec.case import Case, Prepared

#: Two ways to one float32 value are no change.
_FLOAT32_NOISE = 2.0**-20
_CONTAINERS = (
    "  Each side gets the numbers in its own container. Libraries differ in how they pack codes and state scales, so"
    " convert the file with care: docs/ops/blocks.md has the table."
)


@dataclass
class Loading:
    """One kind of quantized weights, written by the source."""

    label: str
    lines: list[str]
    #: Why the destination cannot load them.
    refusal: str = ""


def loadings(sides: Sides, cases: Sequence[Case]) -> list[Loading]:
    """One for each format and method that the source writes, in a float type that the destination reads."""
    found: dict[str, Loading] = {}
    ordinary = [case for case in cases if case.op.name == "block_quantize" and case.ordinary]
    for case in sorted(ordinary, key=lambda case: case.params.get("float_dtype") != "bfloat16"):
        label = _label(case)
        if label not in found or found[label].refusal:
            written = sides.pair(case.prepare(sides.session.settings.seed))
            if written:
                found[label] = _load(sides, written, label)
    return list(found.values())


def describe_loading(found: Sequence[Loading]) -> list[str]:
    if not found:
        return []
    lines = ["\nWeights that the first quantizes and the second loads"]
    refused: dict[str, list[str]] = {}
    for loading in found:
        lines += loading.lines
        if loading.refusal:
            refused.setdefault(loading.refusal, []).append(loading.label)
    lines += [f"  cannot load {', '.join(labels)}: {reason}" for reason, labels in refused.items()]
    return lines + [_CONTAINERS] * any(loading.lines for loading in found)


def _label(case: Case) -> str:
    params = case.params
    size = f" in blocks of {params.get('block_rows', 1)}x{params['block_size']}" if "block_size" in params else ""
    return f"{params['format']}{size}" + (f" by {params['method']}" if params.get("method") else "")


def _load(sides: Sides, written: Pairing, label: str) -> Loading:
    prepared, refusal = written.prepared, ""
    own, x = prepared.arguments["format"], prepared.inputs["x"]
    parts = _parts(prepared, written.replies[0])
    if not parts:
        return Loading(label, [], "the first does not give all the parts of this format")
    for format in _same_numbers(own):
        try:
            stored = _stored(prepared, parts, format)
        except InvalidArgument as error:
            return Loading(label, [], f"the first writes something that is not this format ({error.field})")
        destination, loaded = sides.answer(stored, 1)
        if loaded.status == "ok":
            break
        refusal = refusal or f"{loaded.status}, " * (loaded.status in BROKE) + loaded.message.partition("\n")[0]
    else:
        return Loading(label, [], refusal)

    source, read = sides.answer(_stored(prepared, parts, own), 0)
    if read.status != "ok":  # it writes what it cannot read in this type, so the format's own meaning stands in
        read = Reply("ok", outputs={"y": stored.truth["y"].value})
    pairing = Pairing(sides.session, stored, (source, destination), (read, loaded))
    route = f"{label}, {prepared.arguments['float_dtype']}" + f", repacked as {format}" * (format != own)
    lines = [f"  {route}: loaded, {movement(pairing.gap)}{_because(pairing)}"]
    loss = _error(x, loaded.outputs["y"])
    lines.append(
        f"    the weights are off by {100 * loss:.3g}% (RMS){''.join(_requantized(sides, prepared, parts, format))}"
    )
    return Loading(label, lines)


def _requantized(sides: Sides, prepared: Prepared, parts: dict[str, Array], format: str) -> Iterator[str]:
    """What the destination's own quantizer makes of the same weights. Both are read as their format defines."""
    again = prepared.case.given(prepared.arguments | {"format": format, "method": None})
    _, reply = sides.answer(again, 1)
    if reply.status == "ok" and (others := _parts(again, reply)):
        ours, theirs = _values(prepared, parts), _values(again, others)
        moved = int(np.count_nonzero(~np.isclose(ours, theirs, rtol=_FLOAT32_NOISE, atol=0)))
        if not moved:
            yield "; quantizing with the second gives the same values"
        else:
            error = _error(prepared.inputs["x"], theirs)
            share = percent(moved, ours.size)
            yield f"; quantizing with the second changes {share} of them, for an error of {100 * error:.3g}%"


def _same_numbers(format: str) -> list[str]:
    """This format, and then those that differ from it only in their bytes."""
    own = BLOCK_FORMATS[format]
    alike = (name for name, other in BLOCK_FORMATS.items() if replace(other, layout=own.layout) == own)
    return [format, *(name for name in alike if name != format)]


def _parts(prepared: Prepared, reply: Reply) -> dict[str, Array]:
    """None of them, unless the reply has all."""
    record, shape = BLOCK_FORMATS[prepared.arguments["format"]], prepared.inputs["x"].shape
    held = record.unpack(reply.outputs["packed"], shape) if "packed" in reply.outputs else {}
    parts = {name: reply.outputs[name] for name in record.types if name in reply.outputs} | held
    return parts if parts.keys() == record.types.keys() else {}


def _values(prepared: Prepared, parts: dict[str, Array]) -> Array:
    return dequantized(parts, Blocking.given(prepared.arguments, prepared.inputs["x"].shape))


def _stored(prepared: Prepared, parts: dict[str, Array], format: str) -> Prepared:
    """The case of reading these parts."""
    kept = {name: prepared.arguments[name] for name in ("block_size", "block_rows", "float_dtype")}
    arguments: Arguments = {name: part for name, part in parts.items() if name in PART_TYPES}
    arguments |= kept | {"format": format, "packed": BLOCK_FORMATS[format].pack(parts)}
    return replace(prepared.case, op=OPS["block_dequantize"], params={}, inputs={}, probe=False).given(arguments)


def _because(pairing: Pairing) -> str:
    causes = sorted(pairing.causes(0) | pairing.causes(1))
    return f", because of {' and '.join(causes)}" if causes else ""


def _error(x: Array, values: Array) -> float:
    return float(np.linalg.norm(f64(values) - x) / np.linalg.norm(f64(x)))
