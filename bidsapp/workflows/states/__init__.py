"""The brain-state analysis: train, label each run, map and score."""
