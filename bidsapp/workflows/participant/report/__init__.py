"""Report sections and methods sentences of the participant level."""
