"""With this folder on PYTHONPATH, a worker's real framework seems to have a GPU. It still computes on the CPU."""

import importlib
import sys

if sys.orig_argv[1].endswith("boot.py"):
    importlib.import_module(f"gpu_of_{sys.orig_argv[3]}")
