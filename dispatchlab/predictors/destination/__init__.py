"""Prediction of a rider's destination from their trip history, the time and the origin."""
