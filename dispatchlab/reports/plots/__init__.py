"""The figures for each kind of result."""
