"""Maximises a concave function with scipy.optimize."""
