"""Checking a derived dual and the solvers against cvxpy."""
