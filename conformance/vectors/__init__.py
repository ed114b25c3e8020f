"""Test vectors: cases as folders of files, for an implementation that has no Python."""
