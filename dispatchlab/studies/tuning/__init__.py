"""The tuning study: the settings that optimise a metric subject to targets."""
