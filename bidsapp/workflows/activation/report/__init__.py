"""Report sections and methods sentences of the rest-to-task analysis."""
