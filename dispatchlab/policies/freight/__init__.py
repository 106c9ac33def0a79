"""Freight policies: those that offer trucks to shippers, and those that assign a dedicated fleet."""
