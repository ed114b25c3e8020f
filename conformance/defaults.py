"""Defaults that the command line and the pytest plugin share. Cheap to import."""

from pathlib import Path

OUT = Path("qconform-results")
TIMEOUT = 120.0
