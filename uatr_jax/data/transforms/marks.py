"""The two decorators that make a function a transform."""

from collections.abc import Callable
from typing import Any, TypeVar

from jaxtyping import Array

Transform = Callable[..., Array]
Function = TypeVar("Function", bound=Transform)


def on_waveforms(function: Function) -> Function:
    """Marks a function as a transform of one clip's samples, before the front end.

    Args:
        function: `(key, wave, *, option=default, ...) -> wave` of the same length, in JAX. Its
            keyword-only arguments become config keys. If it has an argument named
            `sample_rate`, it is given the clip's rate in hertz.

    Returns:
        The same function, which `uatr_jax.register` now accepts.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> @uatr_jax.transforms.on_waveforms
        ... def hum(key, wave, sample_rate, *, hertz: float = 50.0):
        ...     phase = jnp.arange(len(wave)) * hertz / sample_rate + jax.random.uniform(key)
        ...     return wave + 0.1 * wave.std() * jnp.sin(2 * jnp.pi * phase)
        >>> uatr_jax.register("hum", hum)
        >>> jax.jit(hum)(jax.random.key(0), np.ones(8000), 8000).shape
        (8000,)
    """
    vars(function)["acts_on"] = "waveforms"
    return function


def on_features(function: Function) -> Function:
    """Marks a function as a transform of one example's features, after the front end.

    Args:
        function: `(key, features, *, option=default, ...) -> features` of the same shape, in JAX.
            A spectrogram is `[bins, frames, channels]` and an image `[height, width, 3]`, in the
            front end's own units. Its keyword-only arguments become config keys.

    Returns:
        The same function, which `uatr_jax.register` now accepts.

    Example:
        >>> import jax
        >>> @uatr_jax.transforms.on_features
        ... def speckle(key, image, *, deviation: float = 0.1):
        ...     return image * (1 + deviation * jax.random.normal(key, (*image.shape[:2], 1)))
        >>> uatr_jax.register("speckle", speckle)
        >>> jax.jit(speckle)(jax.random.key(0), np.ones((32, 32, 3))).shape
        (32, 32, 3)
    """
    vars(function)["acts_on"] = "features"
    return function


def is_transform(thing: Any) -> bool:
    """Whether `thing` was marked by `on_waveforms` or `on_features`."""
    return hasattr(thing, "acts_on")


def takes_waveforms(transform: Any) -> bool:
    return transform.acts_on == "waveforms"
