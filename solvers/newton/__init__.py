"""Semismooth Newton steps inside the method of multipliers."""
