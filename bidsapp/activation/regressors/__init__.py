"""The paper's three models, each of which regresses task maps on features tile by tile."""
