"""Insertion into a working solution, which the multi-vehicle policies share."""
