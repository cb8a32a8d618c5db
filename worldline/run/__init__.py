"""Loads a scenario, and runs one of its worlds to a verdict."""
