"""Choosing worlds, and shrinking the ones that fail."""
