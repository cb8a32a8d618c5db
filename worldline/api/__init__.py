"""What the author of a scenario imports."""
