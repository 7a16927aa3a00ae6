"""From a declared problem to its dual: symbolic for people, numeric for solvers."""
