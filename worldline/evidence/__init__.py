"""Canonical bytes, keys, and the signed chain of records."""
