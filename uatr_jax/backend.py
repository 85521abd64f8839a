"""The platform that code is being traced for."""

import contextlib
from collections.abc import Iterator

import jax

# Part of the key of JAX's trace caches, so that a trace for one platform is not reused for another.
_portable = jax.make_user_context(default_value=False)


def name() -> str:
    return "portable" if _portable.value else jax.default_backend()


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Traces ordinary operations only, with none of the forms that suit XLA on a CPU."""
    with _portable(True):
        yield
