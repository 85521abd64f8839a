"""Values in a config file that follow the name of its dataset, or of one of its components."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict, FieldReference

from uatr_jax.config.data import DEFAULT_DATASET, DataSettings


def data_section(**recipe: Any) -> ConfigDict:
    """Makes a config's `data` section with every key, so that a script can set any of them.

    Args:
        **recipe: the keys that differ from the defaults, which are simulated data split by group.

    Returns:
        The section, to assign to `config.data`.

    Example:
        >>> from uatr_jax.config import data_section
        >>> data = data_section(clip_s=3.0)
        >>> data.name, data.clip_s
        ('simulated', 3.0)
    """
    values = DataSettings().model_dump() | recipe
    # ConfigDict would hold this key to the type of its default, "auto", and refuse True.
    values["multi_label"] = FieldReference(values["multi_label"], field_type=object)
    return ConfigDict(values)


class _Lookup(NamedTuple):
    """What a `FieldReference` takes as its operation."""

    fn: Callable[..., Any]
    args: list[Any]


def _by_name(section: ConfigDict, usual: Any, exceptions: Mapping[str, Any]) -> FieldReference:
    lookup = _Lookup(
        lambda value, name: exceptions.get(name.partition("+")[0], value), [section.get_ref("name")]
    )
    return FieldReference(usual, op=lookup)


def by_dataset(config: ConfigDict, usual: Any, **exceptions: Any) -> FieldReference:
    """Makes a value that depends on the dataset, until the key is itself set.

    Args:
        config: a config that already has its `data` section. Of merged datasets, the first counts.
        usual: the value for most datasets.
        **exceptions: other values, under the datasets' names.

    Returns:
        A reference that follows `config.data.name`, to assign to a key.

    Example:
        >>> from uatr_jax.config import by_dataset
        >>> config = uatr_jax.load_config("configs/bahtnet.py")
        >>> config.train.patience = by_dataset(config, 30, simulated=2)
        >>> config.train.patience
        2
        >>> config.data.name = "deepship"
        >>> config.train.patience
        30
    """
    return _by_name(config.data, usual, exceptions)


def except_for(section: ConfigDict, value: Any, *names: str) -> FieldReference:
    """Makes a value that is left out for the components that lack its key.

    A key that the chosen component would ignore is refused. This lets a user change the component
    without also having to remove the key.

    Args:
        section: the config's section, such as `config.frontend`.
        value: the key's value.
        *names: the values of `section.name` for which it is None instead.

    Returns:
        A reference that follows `section.name`, to assign to a key.

    Example:
        >>> from uatr_jax.config import except_for
        >>> config = uatr_jax.load_config("configs/bahtnet.py")
        >>> config.frontend.n_fft = except_for(config.frontend, 4096, "cqt")
        >>> config.frontend.n_fft
        4096
        >>> config.frontend.name = "cqt"
        >>> config.frontend.n_fft is None
        True
    """
    return _by_name(section, value, dict.fromkeys(names))


def only_for(section: ConfigDict, value: Any, *names: str) -> FieldReference:
    """Makes a value that is left out for all but some components.

    Args:
        section: the config's section, such as `config.optimizer`.
        value: the key's value.
        *names: the values of `section.name` for which it holds. For any other it is None.

    Returns:
        A reference that follows `section.name`, to assign to a key.

    Example:
        >>> from uatr_jax.config import only_for
        >>> config = uatr_jax.load_config("configs/bahtnet.py")
        >>> config.optimizer.nesterov = only_for(config.optimizer, True, "sgd")
        >>> config.optimizer.nesterov is None
        True
        >>> config.optimizer.name = "sgd"
        >>> config.optimizer.nesterov
        True
    """
    lookup = _Lookup(lambda own, name: own if name in names else None, [section.get_ref("name")])
    return FieldReference(value, op=lookup)


def _name_of(data: ConfigDict) -> FieldReference:
    if "name" not in data:
        with data.unlocked():
            data.name = DEFAULT_DATASET
    return data.get_ref("name")


class LinkedConfig(ConfigDict):
    """Values made by `by_dataset` follow the dataset even if `data` is replaced as a whole."""

    def __setitem__(self, key: str, value: Any) -> None:
        replaced = self.get(key) if key == "data" else None
        super().__setitem__(key, value)
        if isinstance(replaced, ConfigDict) and isinstance(self.data, ConfigDict):
            followed, name = _name_of(replaced), _name_of(self.data)
            if followed is not name:
                followed.set(name)
