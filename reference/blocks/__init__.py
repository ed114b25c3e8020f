"""Pieces that several ops share."""
