"""A game as general solvers see it: the LP relaxation and the product-policy QCQP."""
