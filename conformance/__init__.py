"""A conformance harness for neural-network quantization.

The public Python interface is `qconform.reference` and `qconform.live`. Everything else is reached through the
command line and the pytest plugin.
"""
