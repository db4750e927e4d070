"""Many games at once: sweeps and batches, on any executor."""
