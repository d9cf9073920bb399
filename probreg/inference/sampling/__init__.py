"""Draws from the posterior. Only `run` and `record` load without PyMC."""
