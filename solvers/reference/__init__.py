"""The cvxpy reference: slow, and independent of the fast solvers."""
