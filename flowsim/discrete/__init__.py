"""Discrete methods on test functions."""
