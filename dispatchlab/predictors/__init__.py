"""Predictors of travel times, demand and behaviour. A policy accesses them through its view."""
