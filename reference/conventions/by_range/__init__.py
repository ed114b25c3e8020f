"""Runtimes whose quantizers are given a real range, into which an optimizer folds the scales around them."""
