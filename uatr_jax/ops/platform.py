"""The platform that code is being traced for."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax

# Part of the key of JAX's trace caches, so that a trace for one platform is not reused for another.
_target = jax.make_user_context(default_value=("", ()))


def name() -> str:
    return _target.value[0] or jax.default_backend()


def devices() -> Sequence[Any]:
    return _target.value[1] or jax.devices()


@contextlib.contextmanager
def tracing_for(platform: str, devices: Sequence[Any] = ()) -> Iterator[None]:
    """Traces for a platform that need not be here, such as `gpu` with a topology's devices."""
    with _target((platform, tuple(devices))):
        yield


def portable() -> contextlib.AbstractContextManager[None]:
    """Has networks and front ends trace plain JAX, without the CPU kernels, as an exporter needs.

    Returns:
        A context manager. Trace or compile your function inside it.

    Example:
        >>> import jax
        >>> from uatr_jax.backend import portable
        >>> model = uatr_jax.load(run)
        >>> with portable():
        ...     program = jax.make_jaxpr(model)(np.zeros((1, *model.input_shape), np.float32))
        >>> "conv_general_dilated" in str(program)
        True
    """
    return tracing_for("portable")
