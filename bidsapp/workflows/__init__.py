"""The steps and job graphs of the participant and group levels."""
