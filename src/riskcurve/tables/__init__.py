"""Bytes to columns, however the table was saved."""
