"""Open-source applications, each with a Procfile, its variables and some requests."""
