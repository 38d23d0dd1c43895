"""The default model: the group mean, plus a blend of models of a subject's residual from it."""
