"""The freight service: loads, shippers, docks and their metrics."""
