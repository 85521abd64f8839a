"""Config files, and overrides from the command line."""

import ast
import contextlib
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from uatr_jax.config.linked import LinkedConfig
from uatr_jax.errors import UatrError


def _locate(path: Path) -> Path:
    """`path` itself, or the shipped config that `configs/NAME.py` means in any other folder."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    if path.is_file():
        return path
    if path.parent == Path("configs") and (folder / path.name).is_file():
        return folder / path.name
    shipped = ", ".join(f"configs/{file.name}" for file in sorted(folder.glob("*.py")))
    raise UatrError(f"There is no config file {path}. Shipped configs: {shipped}.")


def run_file(path: str | Path, function: str) -> Any:
    """Executes a config file, and gives what its `function` returns, or an empty dictionary."""
    file = _locate(Path(path).expanduser())
    try:
        return runpy.run_path(str(file)).get(function, dict)()
    except Exception as error:
        raise UatrError(f"{file} failed: {type(error).__name__}: {error}") from error


def load_config(path: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Executes a config file, and gives the settings that its `get_config()` returns.

    Args:
        path: a Python file. The shipped configs, such as `configs/bahtnet.py`, are found from any
            folder.
        overrides: values under dotted keys, or their text as on the command line.

    Returns:
        The settings, which you can go on changing. They are checked when a run starts.

    Example:
        >>> config = uatr_jax.load_config("configs/bahtnet.py", {"train.epochs": 20})
        >>> config.optimizer.learning_rate = 1e-4
        >>> config.model.name, config.train.epochs
        ('bahtnet', 20)
    """
    config = run_file(path, "get_config")
    if not config or not isinstance(config, ConfigDict | Mapping):
        raise UatrError(f"{path} must define get_config(), returning a ConfigDict.")
    config = LinkedConfig(config)
    for key, text in (overrides or {}).items():
        _override(config, key, str(text))
    return config


def as_nested(overrides: Mapping[str, str]) -> dict[str, Any]:
    config = ConfigDict()
    for key, text in overrides.items():
        _override(config, key, text)
    return config.to_dict()


def _override(config: ConfigDict, key: str, text: str) -> None:
    *parents, last = key.split(".")
    section = config
    with config.unlocked(), config.ignore_type():  # `check` has the last word on both.
        for parent in parents:
            if parent not in section:
                section[parent] = ConfigDict()
            if not isinstance(section := section[parent], ConfigDict):
                raise UatrError(f"config.{key}: {parent!r} is a value, not a section.")
        value = text
        if (
            last not in ("path", "classifier", "start_from")
            and parents[-1:] != ["rename"]
            and not isinstance(section.get(last), str)
        ):
            with contextlib.suppress(ValueError, SyntaxError, TypeError):
                value = ast.literal_eval(text)
        section[last] = value
