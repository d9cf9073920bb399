"""Fits with the group effects integrated out."""
