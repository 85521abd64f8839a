"""Run folders and their checkpoints."""

from uatr_jax.runs.folder import Metrics, RunDir, default_workdir
from uatr_jax.runs.samples import DetectorSamples, Samples

__all__ = ["DetectorSamples", "Metrics", "RunDir", "Samples", "default_workdir"]
