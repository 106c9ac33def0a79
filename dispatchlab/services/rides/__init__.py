"""Ride hailing."""
