"""The hosts that run Python programs on the simulated machine: processes and commands."""
