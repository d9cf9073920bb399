"""The table for a paper."""
