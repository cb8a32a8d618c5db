"""Protocols of real size, each with a known bug. A file has `broken` and `fixed`."""
