"""Each service's settings, behaviour, hooks, benchmark instances and metrics."""
