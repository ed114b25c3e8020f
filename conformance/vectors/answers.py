"""The outputs that an implementation has added to the folders."""

from pathlib import Path

from qconform.base.errors import UserError
from qconform.reference.core.arrays import Array
from qconform.results.records import TargetInfo
from qconform.results.reply import Reply
from qconform.spec.case import Prepared
from qconform.spec.inputs import read_npy
from qconform.targets.manifest import Framework, Manifest, Target


class Answers:
    """Takes each case's outputs from its folder, in place of a worker."""

    def __init__(self, name: str, version: str) -> None:
        self.target = Target(Framework(name, Path(), Manifest()), "")
        self._info = TargetInfo(framework=name, version=version)

    def info(self, framework: Framework) -> TargetInfo:
        return self._info

    def execute(self, prepared: Prepared, target: Target) -> Reply:
        paths = {name: prepared.case.path.with_name("outputs") / f"{name}.npy" for name in prepared.truth}
        absent = {name: f"there is no outputs/{name}.npy" for name, path in paths.items() if not path.exists()}
        if len(absent) == len(paths):
            return Reply("not_run", "the case has no outputs")
        try:
            outputs = {name: _read_output(path) for name, path in paths.items() if name not in absent}
        except UserError as error:
            return Reply("error", str(error), api="vectors")
        unchecked = {name: reason for name, reason in absent.items() if not prepared.truth[name].optional}
        return Reply("ok", api="vectors", outputs=outputs, omitted=unchecked)


def _read_output(path: Path) -> Array:
    values = read_npy(path)
    if values.dtype.kind not in "biuf":
        raise UserError(f"{path}: holds {values.dtype}; write integers or floats")
    return values
