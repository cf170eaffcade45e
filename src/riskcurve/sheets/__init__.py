"""Label sheets: reading, writing and matching them to attempts."""
