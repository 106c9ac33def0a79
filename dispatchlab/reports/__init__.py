"""Rendering of results as pages, figures and terminal tables. This package computes no metric."""
