"""Report sections and methods sentences of the brain-state analysis."""
