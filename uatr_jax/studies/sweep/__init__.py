"""Trains every variant of a paper's table."""
