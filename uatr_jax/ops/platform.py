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
    """Traces ordinary operations only, with none of the forms that suit XLA on a CPU."""
    return tracing_for("portable")
