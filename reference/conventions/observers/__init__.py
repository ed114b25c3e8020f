"""Following the range or the histogram of a stream of batches, and choosing a grid from it."""
