"""Ordinary asyncio, on the virtual clock and the virtual network."""
