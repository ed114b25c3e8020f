"""The ops on integer codes."""
