"""Scenarios written once the heuristics were fixed. Tuning on them would spoil them."""
