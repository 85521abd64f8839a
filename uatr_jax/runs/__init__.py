"""Run folders and their checkpoints."""

from uatr_jax.runs.folder import Metrics, RunDir, Samples, identity

__all__ = ["Metrics", "RunDir", "Samples", "identity"]
