"""The baselines' twins are timm's own models, given our weights."""

import re
from collections.abc import Mapping

import timm
import torch
from flax import nnx

from benchmarks.twins.weights import as_torch
from uatr_jax.models import timm_layout, weights

Tensors = dict[str, torch.Tensor]

_TRANSFORMER = {
    "attention_norm": "norm1",
    "mlp_norm": "norm2",
    r"(?<=\d\.)qkv": "attn.qkv",
    r"(?<=blocks\.\d\.)project": "attn.proj",
    "widen": "mlp.fc1",
    "narrow": "mlp.fc2",
}


def _renamed(tensors: Tensors, rules: Mapping[str, str]) -> Tensors:
    for pattern, replacement in rules.items():
        tensors = {re.sub(pattern, replacement, name): own for name, own in tensors.items()}
    return tensors


def _as_convolution(weight: torch.Tensor, patch: int) -> torch.Tensor:
    return weight.unflatten(1, (patch, patch, -1)).permute(0, 3, 1, 2)


def _densenet(ours: Tensors) -> Tensors:
    rules = {r"^layers\.0\.conv\.(conv|norm)": r"features.\g<1>0", r"^layers\.8": "features.norm5"}
    for stage in range(1, 5):
        rules[rf"^layers\.{2 * stage}\."] = f"features.transition{stage}."
        for n in range(24):
            rules[rf"^layers\.{2 * stage - 1}\.layers\.{n}\."] = (
                f"features.denseblock{stage}.denselayer{n + 1}."
            )
    inner = {r"(layer\d+)\.norm": r"\1.norm1", "narrow.conv": "conv1", "narrow.norm": "norm2"}
    return _renamed(ours, rules | inner | {"grow": "conv2", "^head": "classifier"})


def _vit(ours: Tensors) -> Tensors:
    ours["embed.weight"] = _as_convolution(ours["embed.weight"], 16)
    ours["cls_token"], ours["pos_embed"] = (ours.pop(n)[None] for n in ("class_token", "positions"))
    return _renamed(ours, {"^layers": "blocks", "^embed": "patch_embed.proj"} | _TRANSFORMER)


def _swin(ours: Tensors) -> Tensors:
    ours["layers.0.project.weight"] = _as_convolution(ours["layers.0.project.weight"], 4)
    places = ["patch_embed"]
    for stage, depth in enumerate((2, 2, 6, 2)):
        places += [f"stages.{stage}.downsample"] * bool(stage)
        places += [f"stages.{stage}.blocks.{n}" for n in range(depth)]
    ours = _renamed(ours, {rf"^layers\.{n}\.": f"{at}." for n, at in enumerate([*places, "norm"])})
    for name in [name for name in ours if "downsample" in name]:  # timm goes down, then across.
        ours[name] = ours[name].unflatten(-1, (2, 2, -1)).transpose(-3, -2).flatten(-3)
    rules = {"^stages": "layers", "downsample.project": "downsample.reduction", "^head": "head.fc"}
    rules |= {"embed.project": "embed.proj", "offsets": "attn.relative_position_bias_table"}
    return _renamed(ours, rules | _TRANSFORMER)


def twin_of(name: str, network: nnx.Module) -> torch.nn.Module:
    """Afterwards the two have the same weights."""
    theirs = {"vit": "vit_base_patch16_224", "swin_t": "swin_tiny_patch4_window7_224"}
    depth = {"depth": len(network.layers)} if name == "vit" else {}
    twin = timm.create_model(theirs.get(name, name), num_classes=network.head.bias.size, **depth)
    for layer in twin.modules():
        layer.eps = 1e-5  # Its ViT has 1e-6.
    if carry := {"densenet121": _densenet, "swin_t": _swin, "vit": _vit}.get(name):
        twin.load_state_dict(carry(as_torch(nnx.state(network))))
    else:
        tensors = {key: own.numpy() for key, own in twin.state_dict().items()}
        weights.assign(network, timm_layout.renamed_for(network, tensors), head=True, whole=True)
    return twin
