"""Files: problems, models and data."""
