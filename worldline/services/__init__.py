"""Real servers, in step with a world."""
