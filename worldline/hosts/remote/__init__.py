"""Running any host in a child process: the kernel's side, the far side, and their one codec."""
