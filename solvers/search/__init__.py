"""Outer searches: a few numbers, sought around solves of a simpler dual form."""
