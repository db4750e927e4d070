"""Branch and bound over boxes of policies. `search.py` is the place to start reading."""
