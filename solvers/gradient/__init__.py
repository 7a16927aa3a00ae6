"""Gradient descent on the primal."""
