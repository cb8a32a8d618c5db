"""Checkers. They read traces and never run them."""
