"""Tests of a limit on risk, and of a difference between two runs."""
