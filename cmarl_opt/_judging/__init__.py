"""Judging policies and iterative algorithms against the certified optimum."""
