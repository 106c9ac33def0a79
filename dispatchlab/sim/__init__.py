"""The SimPy simulation: jobs, vehicles, behaviour, true traffic, the log, its audit and metrics."""
