"""Does the suite catch faults? See docs/faults.md."""
