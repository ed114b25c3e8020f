"""Writing down, as Python, each call that an adapter makes to its framework, so that a reproducer needs no adapter.

`rewrite` routes the adapter's operations through a `recording.Recording`, which logs those that touch the framework.
"""
