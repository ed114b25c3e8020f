"""A right implementation, with a few scales set aside to make it misbehave in one way each."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from qconform.adapters.api import Unsupported, supported_if

_HOARD = []


def start(device):
    return {"version": "1.2.3"}


def _run_out_of_memory():
    """Use up a limit of 64 MB more than this process has now. The limit stays."""
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + (64 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (size, size))
    while True:
        _HOARD.append(np.empty(1 << 20, np.uint8))


def _misbehave(call, scale, y):
    if scale == 101:
        print("about to raise", file=sys.stderr)
        raise ValueError("no such kernel <b>")
    if scale == 102:
        print("about to abort", file=sys.stderr)
        os.abort()
    if scale == 103 and not os.environ.get("FAKE_MENDED"):
        print("about to hang")
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        if note := os.environ.get("FAKE_PIDS"):
            Path(note).write_text(f"{os.getpid()} {child.pid}\n")
        time.sleep(600)
    if scale == 104:
        os.kill(os.getpid(), signal.SIGSEGV)
    if scale == 105:
        for _ in range(2000):
            os.write(1, b"x" * 50_000)
    if scale == 106:
        raise Unsupported("it has no such mode")
    if scale == 107:
        _run_out_of_memory()
    if scale == 108:
        os.kill(os.getpid(), signal.SIGKILL)
    if scale == 109:
        sys.exit(0)
    if scale == 115:
        if os.fork() == 0:
            time.sleep(600)
        os.abort()
    if scale == 116:
        raise OSError(os.fsdecode(b"cannot open caf\xe9"))
    if scale == 117:
        return {"y": np.broadcast_to(y, (2**20, 2**20))}
    if scale == 118:
        np.empty(16 << 20, np.uint8)
    wrong = {110: {"y": y[None]}, 111: {"y": "text"}, 112: {}, 113: None, 114: {"y": y + 0.5}}
    return wrong.get(scale, {"y": y})


def quantize(call, x, scale, zero_point, qmin, qmax, axis, dtype, float_dtype, block_size, **others):
    supported_if(dtype.endswith("int8") and float_dtype == "float32" and not block_size, "plain int8 only")
    call.using("numpy.rint")
    shape = [-1 if axis is not None and dimension == axis % x.ndim else 1 for dimension in range(x.ndim)]
    with np.errstate(all="ignore"):
        codes = np.rint(x / np.float32(scale).reshape(shape)) + np.reshape(zero_point, shape)
    y = np.nan_to_num(np.clip(codes, qmin, qmax)).astype(np.int32)
    return _misbehave(call, scale, y) if axis is None else {"y": y}
