"""Each thing that a user can ask for, whole, with the files that it reads and writes."""
