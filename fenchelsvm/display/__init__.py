"""All printing of problems and duals, as text and as LaTeX."""
