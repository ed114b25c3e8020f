"""Finding, building and removing the Python environments that hold the frameworks."""
