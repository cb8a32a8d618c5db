"""Recomputing, sealing and authorizing a repair. Only the checker loads a scenario or a search."""
