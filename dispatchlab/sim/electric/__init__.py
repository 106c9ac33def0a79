"""Batteries, stations and charging sessions. A fleet with no battery imports none of it."""
