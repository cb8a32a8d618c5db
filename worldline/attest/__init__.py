"""Recompute, seal and authorize evidence about a commit. Only the checker loads a scenario."""
