"""The inputs of a model: the files that a user has, made to fit, or seeded random ones."""
