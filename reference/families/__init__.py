"""What the judge fits to an engine that the listed conventions do not explain: formulas, widths and plain bugs."""
