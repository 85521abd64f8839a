"""Front ends: batched, jitted functions from waveforms or images to features.

A config names one with `frontend.name`.

Example:
    >>> {"cm3f", "demon", "fbank", "lofar"} <= set(uatr_jax.frontends.FRONTENDS.choices)
    True
"""

from typing import Any

from uatr_jax.config.registry import Registry
from uatr_jax.frontends.base import AudioFrontEnd, FrontEnd
from uatr_jax.frontends.clap import CLAPMel
from uatr_jax.frontends.identity import Identity
from uatr_jax.frontends.image import Image
from uatr_jax.frontends.narrowband import DEMON, LOFAR
from uatr_jax.frontends.spectrograms import (
    CM3F,
    CQT,
    FEFM,
    MFCC,
    MFCC3D,
    Delta2MFCC,
    DeltaMFCC,
    FBank,
)
from uatr_jax.frontends.vectors import FusedVector, MelVector, MFCCVector

__all__ = ["FRONTENDS", "AudioFrontEnd", "FrontEnd", "Image", "build"]

FRONTENDS = Registry[FrontEnd](
    "frontend",
    {
        "clap_mel": CLAPMel,
        "cm3f": CM3F,
        "cqt": CQT,
        "delta2_mfcc": Delta2MFCC,
        "delta_mfcc": DeltaMFCC,
        "demon": DEMON,
        "fbank": FBank,
        "fefm": FEFM,
        "fused_vector": FusedVector,
        "identity": Identity,
        "image": Image,
        "lofar": LOFAR,
        "mel_vector": MelVector,
        "mfcc": MFCC,
        "mfcc3d": MFCC3D,
        "mfcc_vector": MFCCVector,
    },
)


def build(name: str, **options: Any) -> FrontEnd:
    """Builds a front end, to compute features outside a run.

    Args:
        name: any `frontend.name`, such as `"fbank"`.
        **options: its `frontend.*` keys. Unlike in a config, `absolute_level` is True unless it is
            given, so the features are in librosa's units.

    Returns:
        A jittable function from `[batch, samples]` or `[batch, height, width, 3]` to features.

    Example:
        >>> fbank = uatr_jax.frontends.build("fbank", sample_rate=16_000, n_bins=40)
        >>> waveforms = np.random.default_rng(0).normal(size=(2, 16_000))
        >>> fbank(waveforms).shape  # Clips, mel bands, frames and channels.
        (2, 40, 32, 1)
    """
    built = FRONTENDS.bind(name, **options)()
    return built.chosen() if isinstance(built, Identity) else built
