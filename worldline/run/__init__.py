"""Loading a scenario, and running one of its worlds to a verdict."""
