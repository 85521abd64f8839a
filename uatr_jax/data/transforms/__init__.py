"""Data augmentation: random changes to training examples, made inside the compiled step.

A config lists them by name in `augment.transforms`.

Example:
    >>> {"spec_augment", "time_shift"} <= set(uatr_jax.transforms.TRANSFORMS.choices)
    True
"""

from uatr_jax.data.transforms.marks import is_transform, on_features, on_waveforms
from uatr_jax.data.transforms.mixing import mixup
from uatr_jax.data.transforms.pipeline import Pipeline
from uatr_jax.data.transforms.plan import TRANSFORMS, resolve
from uatr_jax.data.transforms.views import average_over_views

__all__ = [
    "TRANSFORMS",
    "Pipeline",
    "average_over_views",
    "is_transform",
    "mixup",
    "on_features",
    "on_waveforms",
    "resolve",
]
