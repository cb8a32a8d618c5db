"""The same shop, with each bug fixed."""
