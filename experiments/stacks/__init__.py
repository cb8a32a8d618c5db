"""Real stacks under the supervisor: whether they repeat, and what a snapshot saves."""
