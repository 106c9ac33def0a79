"""Fitting and evaluating a predictor on a log, and applying it to a table."""
