"""Games from Python objects: arrays, functions, per-agent MDPs, simulators and other games."""
