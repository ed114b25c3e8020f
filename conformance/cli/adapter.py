"""`qconform describe` and `qconform draft-adapter`, for the author of an adapter."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from qconform.spec.keywords import Description

_PAGE = """\
# The keywords of each op

`qconform describe` prints this page, and `qconform describe OP` one section, with the values of an example.
[An adapter's function](outside.md) gets every keyword, with defaults filled in.
The ops of [whole models](models.md) have their own page."""

_HEAD = '''\
"""A qconform adapter. Fill in each function, then run: qconform run --target THIS_FILE.py {ops}"""

from qconform.adapters.api import implemented_if, supported_if


def start(device):
    """Return facts for the report. Known deviations are matched against the version."""
    supported_if(device == "cpu", "it has CPU kernels only")
    return {{"version": "0.1"}}
'''

_FUNCTION = '''

def {op}(
    call,
{keywords}
    **others,
):
    """{definition}
    """
    # Decline what your library cannot do, from the params alone: supported_if(condition, "the reason")
    call.using("{op}")  # the name of your kernel; give each kernel its own
    implemented_if(False, "call a kernel for {op}")  # replace this line with that call
    return {{
{outputs}
    }}
'''


def describe(
    ops: Annotated[list[str] | None, typer.Argument(metavar="[OP]...", help="Default: all but whole models.")] = None,
) -> None:
    """Show what an op computes, the keywords that an adapter gets for it, and the outputs that it returns."""
    from qconform.reference.core.registry import OPS
    from qconform.spec.keywords import Description

    names = ops or sorted(name for name, op in OPS.items() if not op.staged)
    print("\n\n".join([_PAGE] * (not ops) + [_section(Description.of(name), examples=bool(ops)) for name in names]))


def _section(described: "Description", *, examples: bool) -> str:
    """The page has no examples, so that it does not change with the cases."""
    head = [("keyword", "type", "example", "meaning"), ("---",) * 4]
    body = [(f"`{name}`", kind, example, meaning or "see above") for name, kind, example, meaning in described.keywords]
    rows = (f"| {' | '.join(row if examples else row[:2] + row[3:])} |" for row in head + body)
    outputs = ", ".join(f"`{name}`" + f" ({shown})" * examples for name, shown in described.outputs.items())
    parts = f"## {described.op.name}", described.definition, "\n".join(rows), outputs and f"Returns {outputs}."
    return "\n\n".join(filter(None, parts))


def draft_adapter(
    ops: Annotated[list[str], typer.Argument(metavar="OP...", help="The ops that your library has.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a new .py file. Default: print it.")] = None,
) -> None:
    """Write a starting adapter, with a function for each op that lists its keywords."""
    from qconform.base.errors import UserError
    from qconform.base.files import write_new
    from qconform.spec.keywords import Description
    from qconform.targets.manifest import frameworks

    described = {item.op.name: item for item in map(Description.of, ops)}
    text = _HEAD.format(ops=" ".join(f"--op {name}" for name in described)) + "".join(
        map(_function, described.values())
    )
    if out is None:
        print(text, end="")
        return
    if out.suffix != ".py" or out.stem in frameworks():
        raise UserError(f"--out: {out} cannot be a target; end its name with .py, and do not name it after a framework")
    write_new(out, text.encode())
    print(f"Wrote {out}. Fill in its functions, then pass it to `qconform run --target`.")


def _function(described: "Description") -> str:
    keywords = (
        f"    {name},  # "
        + f"{meaning}: " * bool(meaning)
        + kind
        + f"; such as {example}" * (example not in ("", "None"))
        for name, kind, example, meaning in described.keywords
    )
    outputs = described.outputs or {"y": "an array"}
    escaped = described.definition.replace("\\", "\\\\").replace('"""', r"\"\"\"")
    return _FUNCTION.format(
        op=described.op.name,
        keywords="\n".join(keywords),
        definition=textwrap.indent(escaped, "    ").lstrip(),
        outputs="\n".join(f'        "{name}": ...,  # such as {shown}' for name, shown in outputs.items()),
    )
