"""The datasets that `uatr_jax.register` has added. TFDS is slow to import, so this does not."""

from typing import Any

from uatr_jax.config.data import ARRAYS
from uatr_jax.config.registry import Registry
from uatr_jax.errors import UatrError


def is_dataset(thing: object) -> bool:
    """Whether it is the class of a TFDS builder."""
    return isinstance(thing, type) and hasattr(thing, "download_and_prepare")


class _Datasets(Registry[Any]):
    def add(self, name: str, part: Any, written: Any = None) -> None:
        from uatr_jax.data import builders

        if "+" in name:
            raise UatrError(f"A dataset cannot be named {name!r}, since + joins datasets.")
        builders.check_own(part)
        self.shipped = frozenset([ARRAYS]).union(*builders.SHIPPED.values())
        super().add(name, part, written)


DATASETS = _Datasets("data", {})
