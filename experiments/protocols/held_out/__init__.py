"""The third of the protocols on which no strategy is tuned."""
