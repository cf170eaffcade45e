"""Models and applications behind an HTTP address."""
