"""Inspect as a host and as a source of models. It needs the extra `inspect`."""
