"""Three views of a game: the LP relaxation, the product-policy QCQP and the Lagrangian dual."""
