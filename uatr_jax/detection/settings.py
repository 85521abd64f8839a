"""The settings of a run that fits the PSO detector."""

from uatr_jax.config.detector import Cue, DetectorSettings

__all__ = ["Cue", "DetectorSettings"]
