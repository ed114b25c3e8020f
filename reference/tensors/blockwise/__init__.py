"""Block formats: their records, their elements and bytes, and matrices cut into blocks."""
