"""Explain why a world failed, as data for the terminal, the page, the exports and the brief."""
