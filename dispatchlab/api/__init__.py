"""The Python API. Each CLI command calls one of these functions."""
