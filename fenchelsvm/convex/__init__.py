"""Scalar convex functions: parse, check, conjugate, subdifferentiate and smooth."""
