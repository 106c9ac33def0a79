"""Runs and studies, their statistics, and their result directories."""
