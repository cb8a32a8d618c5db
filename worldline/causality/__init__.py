"""What caused what in a log: its steps, and the causal graph. It runs no world."""
