"""The datasets that `uatr_jax.register` has added."""

from uatr_jax.config.data import ARRAYS
from uatr_jax.errors import UatrError

DATASETS: dict[str, type] = {}


def is_builder(thing: object) -> bool:
    """Whether it is the class of a TFDS builder. Importing TFDS to ask would take a second."""
    return isinstance(thing, type) and hasattr(thing, "download_and_prepare")


def add(name: str, builder: type) -> None:
    from uatr_jax.data import builders

    if name == ARRAYS or any(name in table for table in builders.SHIPPED.values()):
        raise UatrError(f"{name!r} is taken by a dataset of uatr-jax. Choose another name.")
    DATASETS[name] = builder
