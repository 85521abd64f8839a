"""Networks: Flax NNX modules from features to `Outputs`."""

from typing import Any

from flax import nnx

from uatr_jax.models.bahtnet import BAHTNet
from uatr_jax.models.baselines.resnet import ResNet18
from uatr_jax.models.baselines.small_cnn import SmallCNN
from uatr_jax.models.cnn_lstm import CNNLSTM
from uatr_jax.models.mgfgnet import MGFGNet
from uatr_jax.models.mobilevit import MobileViT
from uatr_jax.models.network import Network
from uatr_jax.registry import Registry

__all__ = ["NETWORKS", "Network", "build"]

NETWORKS = Registry[Network](
    "model",
    {
        "bahtnet": BAHTNet,
        "cnn_lstm": CNNLSTM,
        "mgfgnet": MGFGNet,
        "mobilevit": MobileViT,
        "resnet18": ResNet18,
        "small_cnn": SmallCNN,
    },
)


def build(
    name: str, input_shape: tuple[int, ...], num_classes: int, seed: int = 0, **options: Any
) -> Network:
    return NETWORKS.bind(name, **options)(input_shape, num_classes, rngs=nnx.Rngs(seed))
