"""Tells input that holds nothing: digital silence, or an image of one colour."""

from typing import Any

from uatr_jax.io.audio import DIGITAL_SILENCE_DB

# Digital silence takes fewer values than the first, among as many samples as the second.
SILENT_VALUES, SAMPLES_LOOKED_AT = 32, 1024


def _is_digital_silence(waves: Any) -> Any:
    """Faint, and with only a few values. Sound that is merely faint has many.

    A constant has one, and a resampler's rounding makes about ten of it.
    """
    faint = (waves**2).mean(1) < 10 ** (DIGITAL_SILENCE_DB / 10)
    some = waves[:, :: max(waves.shape[1] // SAMPLES_LOOKED_AT, 1)]
    steps = abs(some[:, 1:] - some[:, :-1])
    smallest = waves.__array_namespace__().where(steps > 0, steps, 1.0).min(1)
    return faint & (some.max(1) - some.min(1) < SILENT_VALUES * smallest)


def is_blank(inputs: Any, medium: str) -> Any:
    """Of each example of a batch, in NumPy or JAX.

    Ready-made features never are, since any of their values may mean something.
    """
    if medium == "audio":
        return _is_digital_silence(inputs)
    if medium == "image":
        return (inputs.max((1, 2)) - inputs.min((1, 2))).max(1) < 1e-4
    return inputs.__array_namespace__().zeros(len(inputs), bool)
