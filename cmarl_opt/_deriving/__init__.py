"""New games from old ones. Start at `derive.py`."""
