"""The shape of a spec file."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

FORMAT = 1

Table = dict[str, Any]
#: Values of one param or variable; named groups of them; or the name of such groups under `settings`.
MatrixAxis = list[Any] | dict[str, Table] | str


class CaseEntry(Struct, forbid_unknown_fields=True):
    id: str
    op: str | None = None
    params: Table = {}
    inputs: Table = {}
    expect: Table = {}
    matrix: dict[str, MatrixAxis] = {}
    atol: Annotated[float, Meta(ge=0, le=1e300)] = 0.0
    rtol: Annotated[float, Meta(ge=0, le=1e300)] = 0.0
    reason: str = ""
    probe: bool = False
    ordinary: bool = False
    profile: Literal["default", "full"] = "default"


class SpecFile(Struct, forbid_unknown_fields=True):
    format: int
    op: str | None = None
    #: Files, relative to this one, whose `settings` it shares.
    include: list[str] = []
    settings: dict[str, dict[str, Table]] = {}
    case: list[Table] = []


class WholeSpec(SpecFile):
    """A spec file. The loader checks each case apart, to name it in an error."""

    case: list[CaseEntry] = field(default_factory=list)  # type: ignore[assignment]


class SettingsFile(Struct, forbid_unknown_fields=True):
    format: int
    settings: dict[str, dict[str, Table]]
