"""Numba decorators, the disk cache, shared setting types and errors."""
