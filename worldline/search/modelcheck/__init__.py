"""The model checker: the kernel over cached transitions, with equal states merged."""
