"""`fit` and the solvers behind it."""
