"""Scenarios that the heuristics were tuned on, besides the bundled ones."""
