"""`qconform schema`."""

from enum import Enum
from typing import Annotated

import typer


class FileKind(str, Enum):
    spec = "spec"
    known = "known"
    results = "results"


def schema(kind: Annotated[FileKind, typer.Argument(help="The kind of file.")]) -> None:
    """Print the JSON Schema of a kind of file, for an editor or a validator."""
    import msgspec

    from qconform.results.known import KnownFile
    from qconform.results.stored import ResultsFile
    from qconform.spec.schema import WholeSpec

    described = {FileKind.spec: WholeSpec, FileKind.known: KnownFile, FileKind.results: ResultsFile}[kind]
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    print(msgspec.json.format(msgspec.json.encode(head | msgspec.json.schema(described))).decode())
