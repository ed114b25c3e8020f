"""Defaults that the command line and the pytest plugin share. Cheap to import."""

import os
from pathlib import Path

OUT = Path("qconform-results")
TIMEOUT = 120.0
#: A case of the full profile gets so many times the timeout.
SLOW_FACTOR = 5


def limit_blas_threads() -> None:
    """Call before NumPy is imported. A run's cores are for its jobs, and idle BLAS threads would spin on them."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
