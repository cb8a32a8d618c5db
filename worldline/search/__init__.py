"""Search a scenario's worlds for failures, and shrink the failures found."""
