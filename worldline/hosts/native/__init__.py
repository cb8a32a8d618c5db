"""The supervisor: runs any Linux program one thread at a time, and answers its system calls."""
