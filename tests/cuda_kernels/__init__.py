"""The arithmetic of the frameworks' CUDA kernels, written out in NumPy. None of it uses the reference.

They were read from the sources and from the compiled kernels in the wheels; docs/gpu.md says how. Each class is one op,
as in `faults.plain`. Its `api` says which cases share a kernel, and is None for a case that the adapter does not run.
"""
