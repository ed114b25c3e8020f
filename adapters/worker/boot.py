"""Starts a worker in an environment that need not have qconform.

python boot.py ADAPTER MODULE DEVICE LINES [CALLS]
"""

import importlib
import os
import sys
import types
from pathlib import Path


def main() -> None:
    # Frameworks print to stdout, so messages move to descriptors of their own before any is imported.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    # On the path, this folder's modules would hide a framework's of the same name.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    for name, path in (("qconform", []), ("qconform.adapters", [str(Path(__file__).parents[1])])):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = path

    arguments, calls = sys.argv[1:5], "".join(sys.argv[5:])
    options = {}
    if calls:  # before any shared module is imported
        recording = importlib.import_module("qconform.adapters.worker.transcript.recording").Recording(Path(calls))
        importlib.import_module("qconform.adapters.worker.transcript.rewrite").install(Path(arguments[0]), recording)
        options["around"] = recording.around
    importlib.import_module("qconform.adapters.worker.serving").serve(requests, replies, *arguments, **options)
    os._exit(0)  # some frameworks take seconds to shut down, or crash while they do


if __name__ == "__main__":
    main()
