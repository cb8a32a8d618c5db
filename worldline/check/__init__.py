"""Checkers, which judge a finished trace or history and never run a world."""
