"""Figures. Each module here loads matplotlib, so import one only to draw."""
