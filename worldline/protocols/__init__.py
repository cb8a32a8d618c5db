"""Framers: each reads the bytes of a stream as the messages of one protocol."""
