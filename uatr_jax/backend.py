"""`portable()`, under which networks and front ends trace plain JAX, as an exporter needs."""

from uatr_jax.ops import portable

__all__ = ["portable"]
