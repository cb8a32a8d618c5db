"""A failure as a mechanism, with no names or times, and its binding to other scenarios."""
