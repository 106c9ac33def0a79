"""Freight scenarios: their builder, their demand sources, and the decision tree that ranks trucks."""
