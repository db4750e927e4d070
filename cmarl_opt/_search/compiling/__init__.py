"""Run a search's kernels: in the interpreter at first, and compiled by Numba once that pays."""
