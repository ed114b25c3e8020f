"""Starts a worker in an environment that need not have qconform: `python boot.py ADAPTER MODULE DEVICE TRACE`."""

import importlib
import os
import signal
import sys
import types
from pathlib import Path


def guard(lifeline: int) -> None:
    """Leave a process behind that ends this whole group once the controller is gone, however it went."""
    if os.fork() == 0:
        os.closerange(0, 3)
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)
    os.close(lifeline)


def main() -> None:
    if lifeline := os.environ.pop("QCONFORM_LIFELINE", None):
        guard(int(lifeline))

    # Frameworks print to stdout, so messages move to descriptors of their own before any is imported.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    # On the path, this folder's `torch` would hide the real one.
    here = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    for name, path in (("qconform", []), ("qconform.adapters", [str(here)])):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = path

    importlib.import_module("qconform.adapters.worker").serve(requests, replies, *sys.argv[1:])
    os._exit(0)  # some frameworks take seconds to shut down, or crash while they do


if __name__ == "__main__":
    main()
