"""Settings and builders that all services share."""
