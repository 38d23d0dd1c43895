"""The participant level: denoise each run, and write its time series, summary and z-maps."""
