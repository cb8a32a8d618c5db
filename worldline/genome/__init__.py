"""Extract a failure's mechanism, free of names and times, and try it on other scenarios."""
