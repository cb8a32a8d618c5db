"""Proofs: the states of a fault space, walked without running a world for each."""
