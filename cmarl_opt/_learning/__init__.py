"""Learners: iterative algorithms, and the way to a PettingZoo environment and back."""
