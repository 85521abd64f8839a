"""Run folders and their checkpoints."""

from uatr_jax.runs.folder import Metrics, RunDir, eldest, find_runs, otherwise_named
from uatr_jax.runs.naming import default_workdir, identity
from uatr_jax.runs.samples import Errors, Samples
from uatr_jax.runs.unwritten import Unwritten

__all__ = [
    "Errors",
    "Metrics",
    "RunDir",
    "Samples",
    "Unwritten",
    "default_workdir",
    "eldest",
    "find_runs",
    "identity",
    "otherwise_named",
]
