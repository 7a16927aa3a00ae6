"""The one numeric dual form, which is all that a fast solver sees."""
