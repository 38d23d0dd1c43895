"""Discovery of the runs and task maps in an input dataset."""
