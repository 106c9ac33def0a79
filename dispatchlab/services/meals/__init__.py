"""Meal delivery."""
