"""Saved fits: an open format with no pickle and no training rows."""
