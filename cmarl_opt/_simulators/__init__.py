"""Exact games from `reset` and `step`. Start at `importing.py`.

randomness   draws, uniform, generators, following: every way that a step's draws can fall
content      kinds, pictures, content, surroundings: save, restore and compare an environment
running      interface, wrappers, counters, simulator: one step, in any of the usual APIs
the table    stepping, exploration, naming, tabling
checking     episodes, frequencies, self_check, transcription
the way back link, playing
"""
