"""What stands behind a role: an object with handlers, a process, or cached transitions."""
