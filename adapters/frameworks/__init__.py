"""One package a framework, each with an `adapter.toml`."""
