"""Charging policies, which run beside any dispatch policy."""
