"""Rows with group-level effects, and the linear algebra of those effects."""
