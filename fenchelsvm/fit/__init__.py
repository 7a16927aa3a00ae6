"""From data and a problem to a certified model."""
