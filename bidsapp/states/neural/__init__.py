"""What the state models with a torch network share: SPD operations, training and mean shift."""

VALIDATION_INTERVAL = 50
"""Training steps between validations and checkpoints. Reports import it without torch."""
