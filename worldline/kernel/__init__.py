"""The state of a world, and one step of it. It holds every rule of time and of links."""
