"""Show a result to people and to other tools."""
