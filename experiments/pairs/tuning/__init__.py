"""Targets that were used to build the matching."""
