"""Published weights, from a safetensors file or the Hugging Face hub."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import safetensors
from flax import nnx

from uatr_jax import runtime
from uatr_jax.errors import UatrError
from uatr_jax.models import timm_layout, weights
from uatr_jax.models.weights import MisfitError, Tensors
from uatr_jax.process.console import say

_NO_TELEMETRY = "HF_HUB_DISABLE_TELEMETRY"


def download(repository: str) -> Path:
    """Asks the hub only if the weights are not in its cache."""
    import huggingface_hub.constants  # Slow to import.

    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, "model.safetensors")
        if isinstance(cached, str):
            return Path(cached)
        say(f"Downloading {repository} from the Hugging Face hub.")
        # The client read its switch when it was imported, and its downloader reads it now.
        with (
            mock.patch.object(huggingface_hub.constants, _NO_TELEMETRY, True),
            runtime.environment(**{_NO_TELEMETRY: "1"}),
        ):
            return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The hub's client and its transport raise many kinds.
        cause = str(error).strip().partition("\n")[0][:200]
        raise UatrError(
            f"Cannot fetch {repository} from the Hugging Face hub: {cause}\nWithout a network, "
            "copy its model.safetensors here and give that file as --config.train.start_from."
        ) from error


class TensorFile(Mapping[str, np.ndarray]):
    """Reads a tensor only when it is asked for: CLAP's file is four fifths text model."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as file:
            self._names = dict.fromkeys(file.keys())

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with safetensors.safe_open(self._path, "numpy") as file:
                yield file
        except (safetensors.SafetensorError, TypeError) as error:
            raise UatrError(
                f"{self._path} is not a safetensors file that can be read: {error}"
            ) from None

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(name)
        with self._opened() as file:
            return file.get_tensor(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def renamed_for(network: nnx.Module, tensors: Tensors) -> dict[str, np.ndarray]:
    """A file's tensors under the network's own names, and in its layouts."""
    own = (name for name in weights.variables_of(network) if not weights.is_head(name))
    if not any(name in tensors or weights.in_pytorch(name) in tensors for name in own):
        if published := getattr(network, "published", None):
            try:
                return published(tensors)
            except KeyError as missing:
                raise MisfitError(missing.args[0]) from None
        if timm_layout.knows(network):
            return timm_layout.renamed_for(network, tensors)
    return weights.from_pytorch(network, tensors)
