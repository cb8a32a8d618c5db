"""`wl.atomic`: compares what a world leaves with what its clients leave, run one at a time."""
