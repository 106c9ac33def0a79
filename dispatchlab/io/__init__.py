"""Tables, timestamps, log formats and output directories."""
