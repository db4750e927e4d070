"""Solve, verify, evaluate and explain: the answers that the checker stands behind."""
