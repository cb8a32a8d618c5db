"""Measurements. Each module writes experiments/out/NAME.json: `python -m experiments.NAME`."""
