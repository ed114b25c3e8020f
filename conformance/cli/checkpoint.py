"""`qconform inspect` for a checkpoint."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from qconform.base.errors import UserError
from qconform.checkpoints.examine import examine, read, read_floats
from qconform.cli.display import conclude, progress_bar
from qconform.results.known import Known
from qconform.run.out_folder import OutFolder


def inspect_checkpoint(
    model: Path,
    float_model: Path | None,
    known: Sequence[Path],
    folder: OutFolder,
    for_runtimes: Mapping[str, object],
    strict: bool,
    allow_unchecked: bool,
) -> NoReturn:
    """`for_runtimes` has the options that mean nothing here."""
    if given := [flag for flag, value in for_runtimes.items() if value]:
        raise UserError(f"{given[0]}: {model} is a checkpoint, which is read and never run; leave this option out")
    checkpoint, floats, accepted = read(model), read_floats(float_model) if float_model else None, Known(known)
    with progress_bar(len(checkpoint.tensors)) as advance:
        results = examine(checkpoint, floats, accepted, advance)
    results.models = [replace(each, strict=strict, allow_unchecked=allow_unchecked) for each in results.models]
    conclude(results, folder)
