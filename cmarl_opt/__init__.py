"""Certified optima and exact duality gaps for constrained cooperative Markov games.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that checking
a certificate does not wait for a solver to load.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
