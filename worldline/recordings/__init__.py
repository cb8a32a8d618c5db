"""Reads the requests that a user wrote or recorded, and sends them from inside a world."""
