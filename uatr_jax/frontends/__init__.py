"""Front ends: batched, jitted functions from waveforms to features."""

from typing import Any

from uatr_jax.frontends.base import FrontEnd
from uatr_jax.frontends.spectrograms import CM3F, CQT, MFCC, MFCC3D, FBank
from uatr_jax.registry import Registry

__all__ = ["CM3F", "CQT", "FRONTENDS", "MFCC", "MFCC3D", "FBank", "FrontEnd", "build"]

FRONTENDS = Registry[FrontEnd](
    "frontend", {"cm3f": CM3F, "cqt": CQT, "fbank": FBank, "mfcc": MFCC, "mfcc3d": MFCC3D}
)


def build(name: str, **options: Any) -> FrontEnd:
    return FRONTENDS.bind(name, **options)()
