"""First-level GLMs: from events and time series to z-maps. Arrays in, arrays out."""
