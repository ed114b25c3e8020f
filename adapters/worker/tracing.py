"""Noting which lines of an adapter run, so that a reproducer can leave out the rest."""

from __future__ import annotations

import sys
import threading
from pathlib import Path
from types import FrameType
from typing import Any

from qconform.adapters.worker.folders import ADAPTERS


def trace_lines(adapter: Path, log: Path) -> None:
    """From now on, log each line that runs in the adapter or in a module that adapters share.

    A line is written before it runs, so the log is whole even if that line crashes the process.
    """
    roots = (str(adapter), str(ADAPTERS))
    recorder = str(Path(__file__).with_name("transcript"))
    seen: set[str] = set()
    stream = log.open("w", buffering=1, encoding="utf-8")

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        entry = f"{frame.f_lineno} {frame.f_code.co_filename}\n"
        if event == "line" and entry not in seen:
            seen.add(entry)
            stream.write(entry)
        return on_line

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        name = frame.f_code.co_filename
        return on_line if name.startswith(roots) and not name.startswith(recorder) else None

    threading.settrace(on_call)
    sys.settrace(on_call)
