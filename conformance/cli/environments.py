"""`qconform bundle` and `qconform clean`."""

from pathlib import Path
from typing import Annotated

import typer


def bundle(
    python_version: Annotated[
        str, typer.Option("--python-version", metavar="X.Y", help="The Python of the machine that will run it.")
    ],
    platform: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Its platform as uv names it, such as aarch64-manylinux_2_28. Default: this one."
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")] = Path("qconform-bundle"),
) -> None:
    """Build a folder that runs without a network, on the frameworks that a machine already has."""
    import shlex

    from qconform.targets.bundle import build

    size = build(out, ".".join(python_version.split(".")[:2]), platform)
    print(f"Wrote {out} ({size / 1e6:,.0f} MB). Copy it over, and run there: python {shlex.quote(out.name)} run")


def clean(
    frameworks: Annotated[
        list[str] | None, typer.Argument(metavar="[FRAMEWORK]...", help="Default: every framework.")
    ] = None,
) -> None:
    """Remove the environments that --install has built."""
    from qconform.targets.environments.recipe import cached_folders, remove

    folders = cached_folders(frameworks or [])
    for folder in folders:
        kept = f", a link; {folder.readlink()} is still there" if folder.is_symlink() else ""
        remove(folder)
        print(f"Removed {folder}{kept}")
    print("uv keeps the downloads; `uv cache clean` removes those." if folders else "Nothing is cached.")
