"""Where the parts of this package lie."""

from pathlib import Path

ADAPTERS = Path(__file__).parents[1]
FRAMEWORKS = ADAPTERS / "frameworks"
WORKER = ADAPTERS / "worker"
BOOT = WORKER / "boot.py"
