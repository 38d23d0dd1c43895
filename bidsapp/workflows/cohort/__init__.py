"""The input of every group analysis: usable runs, families, the split and the exclusions."""
