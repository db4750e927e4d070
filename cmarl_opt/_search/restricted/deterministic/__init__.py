"""Branch and bound over rows that each play one action. Start at `race.py`."""
