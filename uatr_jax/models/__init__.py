"""Networks: Flax NNX modules from features to `Outputs`.

A config names one with `model.name`.

Example:
    >>> {"bahtnet", "mgfgnet", "resnet18"} <= set(uatr_jax.models.NETWORKS.choices)
    True
"""

from typing import Any

import jax
from flax import nnx

from uatr_jax.config.registry import Registry
from uatr_jax.models.bahtnet import BAHTNet
from uatr_jax.models.baselines import densenet, efficientnet, mobilenet, resnet
from uatr_jax.models.baselines.crnn import CRNN
from uatr_jax.models.baselines.dinov2 import DINOv2
from uatr_jax.models.baselines.small_cnn import SmallCNN
from uatr_jax.models.baselines.swin import SwinT
from uatr_jax.models.baselines.vggish import VGGish
from uatr_jax.models.baselines.vit import ViT
from uatr_jax.models.clap import CLAP
from uatr_jax.models.cnn_lstm import CNNLSTM
from uatr_jax.models.mgfgnet import MGFGNet
from uatr_jax.models.mobilevit import MobileViT
from uatr_jax.models.network import Network, as_network
from uatr_jax.ops.accelerate import accelerate
from uatr_jax.types import Outputs

__all__ = ["NETWORKS", "Network", "Outputs", "as_network", "build"]

NETWORKS = Registry[Network](
    "model",
    {
        "bahtnet": BAHTNet,
        "cnn_lstm": CNNLSTM,
        "mgfgnet": MGFGNet,
        "mobilevit": MobileViT,
        "clap": CLAP,
        "crnn": CRNN,
        "csp_densenet": densenet.CSPDenseNet,
        "csp_resnet18": resnet.CSPResNet18,
        "densenet121": densenet.DenseNet121,
        "dinov2": DINOv2,
        "efficientnet_b0": efficientnet.EfficientNetB0,
        "efficientnet_b1": efficientnet.EfficientNetB1,
        "efficientnet_b2": efficientnet.EfficientNetB2,
        "efficientnet_b3": efficientnet.EfficientNetB3,
        "mobilenet_v1": mobilenet.MobileNetV1,
        "mobilenet_v2": mobilenet.MobileNetV2,
        "mobilenet_v2_ca": mobilenet.MobileNetV2CA,
        "mobilenet_v3_large": mobilenet.MobileNetV3Large,
        "mobilenet_v3_small": mobilenet.MobileNetV3Small,
        "resnet18": resnet.ResNet18,
        "resnet34": resnet.ResNet34,
        "resnet50": resnet.ResNet50,
        "resnet101": resnet.ResNet101,
        "small_cnn": SmallCNN,
        "swin_t": SwinT,
        "vggish": VGGish,
        "vit": ViT,
        "yamnet": mobilenet.YAMNet,
    },
)


def build(
    name: str,
    input_shape: tuple[int, ...],
    num_classes: int,
    seed: int | nnx.Rngs = 0,
    **options: Any,
) -> Network:
    rngs = seed if isinstance(seed, nnx.Rngs) else nnx.Rngs(seed)
    network = NETWORKS.bind(name, **options)(input_shape, num_classes, rngs=rngs)
    # Flax's own dropout keeps a key, which a checkpoint can hold only as numbers.
    nnx.update(network, jax.tree.map(jax.random.key_data, nnx.state(network, nnx.RngKey)))
    return accelerate(network)
