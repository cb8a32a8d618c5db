"""The heuristics of guided search. They choose the order of worlds, and no proof relies on them."""
