"""A shop with three bugs. It knows nothing of Worldline."""
