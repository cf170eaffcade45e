"""The curve of risk against attempts."""
