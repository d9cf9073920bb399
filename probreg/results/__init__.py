"""Estimates, and everything that is derived from them."""
