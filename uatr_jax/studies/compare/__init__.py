"""Compares finished runs in tables and plots."""

from uatr_jax.reporting import tallies

__all__ = ["tallies"]
