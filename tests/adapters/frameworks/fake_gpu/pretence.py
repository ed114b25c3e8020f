"""What the fake GPUs share. `FAKE_GPU_FALLS_BACK` names the processes whose work lands on the CPU."""

import os
import sys
from pathlib import Path

NAME = "Pretend GPU"
CAPABILITY = int(os.environ.get("FAKE_GPU_CAPABILITY", "75"))

_ROLE = "further" if os.environ.get("FAKE_GPU_HAS_WORKER") else "first"
os.environ["FAKE_GPU_HAS_WORKER"] = "1"
WORKS = _ROLE not in os.environ.get("FAKE_GPU_FALLS_BACK", "")
_ADAPTERS = Path(sys.orig_argv[1]).parents[1]


def adapter_asks():
    """Whether the caller's caller is an adapter. The framework's own code must go on seeing the truth."""
    return Path(sys._getframe(2).f_code.co_filename).is_relative_to(_ADAPTERS)


def replace(owner, name, fake):
    """`fake` is given the real function first."""
    real = getattr(owner, name)

    def either(*positional, **keywords):
        return fake(real, *positional, **keywords) if adapter_asks() else real(*positional, **keywords)

    setattr(owner, name, either)


def answer(owner, name, value):
    replace(owner, name, lambda *positional, **keywords: value)


def show(kind, name, value):
    """A property of the objects of this class, as long as the GPU works."""
    real = getattr(kind, name)
    if WORKS:
        setattr(kind, name, property(lambda self: value if adapter_asks() else real.__get__(self)))
