"""Compares finished runs in tables and plots."""
