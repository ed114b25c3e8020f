"""`qconform clean`."""

from typing import Annotated

import typer


def clean(
    frameworks: Annotated[
        list[str] | None, typer.Argument(metavar="[FRAMEWORK]...", help="Default: every framework.")
    ] = None,
) -> None:
    """Remove the environments that --install has built."""
    from qconform.environments.recipe import cached_folders, remove

    folders = cached_folders(frameworks or [])
    for folder in folders:
        kept = f", a link; {folder.readlink()} is still there" if folder.is_symlink() else ""
        remove(folder)
        print(f"Removed {folder}{kept}")
    print("uv keeps the downloads; `uv cache clean` removes those." if folders else "Nothing is cached.")
