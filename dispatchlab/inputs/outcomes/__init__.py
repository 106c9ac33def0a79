"""What a log records about how its jobs were served, and the estimates that follow from it."""
