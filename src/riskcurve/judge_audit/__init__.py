"""How far to trust the judge."""
