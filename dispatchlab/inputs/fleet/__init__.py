"""Vehicles, their types and their shifts."""
