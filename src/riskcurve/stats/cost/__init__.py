"""Curves of risk against cost."""
