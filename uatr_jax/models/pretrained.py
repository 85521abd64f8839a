"""Published weights, from a safetensors file or the Hugging Face hub."""

from pathlib import Path
from unittest import mock

import numpy as np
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


def read(path: Path) -> Tensors:
    from safetensors import SafetensorError, numpy

    try:
        return numpy.load_file(path)
    except (SafetensorError, TypeError) as error:
        raise UatrError(f"{path} is not a safetensors file that can be read: {error}") from None


def renamed_for(network: nnx.Module, tensors: Tensors) -> dict[str, np.ndarray]:
    """A file's tensors under the network's own names, and in its layouts."""
    renamed, own = weights.from_pytorch(network, tensors), weights.variables_of(network)
    if any(name in own and not weights.is_head(name) for name in renamed):
        return renamed
    if published := getattr(network, "published", None):
        try:
            return published(tensors)
        except KeyError as missing:
            raise MisfitError(missing.args[0]) from None
    return timm_layout.renamed_for(network, tensors) if timm_layout.knows(network) else renamed
