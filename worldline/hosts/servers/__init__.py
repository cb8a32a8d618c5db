"""Runs a real PostgreSQL or Redis as a role, on the world's clock."""
