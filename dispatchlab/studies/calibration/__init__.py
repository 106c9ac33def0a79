"""Calibration by simulation: what is searched, the loss, the search and the study."""
