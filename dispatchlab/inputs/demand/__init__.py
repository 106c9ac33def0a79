"""Demand from a log or a generator."""
