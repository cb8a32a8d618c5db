"""Heuristics. They only choose the order of the search."""
