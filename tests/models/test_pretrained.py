"""Published weights, from files in timm's layout that the tests make."""

import os
import types

import huggingface_hub.constants
import jax
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import save_file
from scipy.special import expit

import uatr_jax
from tests.models.checks import assert_close, noise, quick_jit
from uatr_jax import UatrError, build_network, models
from uatr_jax.models import pretrained, weights


class Timm:
    """timm's layers in NumPy, channels first. Each makes up its tensors when it is first used."""

    def __init__(self):
        self.tensors, self.rng = {}, np.random.default_rng(0)

    def tensor(self, name, *shape, low=-1.0):
        drawn = self.rng.uniform(low, 1, shape) * 2 / np.sqrt(np.prod(shape[1:]))
        return self.tensors.setdefault(name, drawn.astype(np.float32))

    @staticmethod
    def windows(x, size, stride, fill=0):
        padded = np.pad(x, [(0, 0), (0, 0), *[(size // 2,) * 2] * 2], constant_values=fill)
        views = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))
        return views[:, :, ::stride, ::stride]

    def conv(self, name, x, outputs, size, stride=1):
        weight = self.tensor(f"{name}.weight", outputs, x.shape[1], size, size)
        return np.einsum("bihwyx,oiyx->bohw", self.windows(x, size, stride), weight, optimize=True)

    def depthwise(self, name, x, size, stride):
        weight = self.tensor(f"{name}.weight", x.shape[1], 1, size, size)
        return np.einsum("bchwyx,cyx->bchw", self.windows(x, size, stride), weight[:, 0])

    def biased(self, name, x, outputs):
        return self.conv(name, x, outputs, 1) + self.tensor(f"{name}.bias", outputs)[:, None, None]

    def norm(self, name, x):
        self.tensors[f"{name}.num_batches_tracked"] = np.array(7)
        lows = {"running_mean": -0.2, "running_var": 0.5, "weight": 0.2, "bias": -0.2}
        mean, var, scale, bias = (
            self.tensor(f"{name}.{own}", x.shape[1], low=low)[:, None, None]
            for own, low in lows.items()
        )
        return (x - mean) / np.sqrt(var + 1e-5) * scale + bias

    def linear(self, name, x, outputs):
        weight = self.tensor(f"{name}.weight", outputs, x.shape[1])
        return x @ weight.T + self.tensor(f"{name}.bias", outputs)

    def resnet(self, x):
        x = self.norm("bn1", self.conv("conv1", x, 64, 7, 2)).clip(0)
        x = self.windows(x, 3, 2, -np.inf).max((4, 5))
        for at, width, stride in (("layer1.0", 64, 1), ("layer1.1", 64, 1), ("layer2.0", 128, 2)):
            y = self.norm(f"{at}.bn1", self.conv(f"{at}.conv1", x, width, 3, stride)).clip(0)
            y = self.norm(f"{at}.bn2", self.conv(f"{at}.conv2", y, width, 3))
            if stride > 1:
                x = self.norm(f"{at}.downsample.1", self.conv(f"{at}.downsample.0", x, width, 1, 2))
            x = (x + y).clip(0)
        embedding = x.mean((2, 3))
        return self.linear("fc", embedding, 10), embedding

    def efficientnet(self, x):
        def silu(x):
            return x * expit(x)

        def gated(at, x, hidden):
            squeezed = self.biased(f"{at}.se.conv_reduce", x.mean((2, 3), keepdims=True), hidden)
            return x * expit(self.biased(f"{at}.se.conv_expand", silu(squeezed), x.shape[1]))

        x = silu(self.norm("bn1", self.conv("conv_stem", x, 32, 3, 2)))
        at = "blocks.0.0"
        x = gated(at, silu(self.norm(f"{at}.bn1", self.depthwise(f"{at}.conv_dw", x, 3, 1))), 8)
        x = self.norm(f"{at}.bn2", self.conv(f"{at}.conv_pw", x, 16, 1))
        at = "blocks.1.0"
        x = silu(self.norm(f"{at}.bn1", self.conv(f"{at}.conv_pw", x, 96, 1)))
        x = gated(at, silu(self.norm(f"{at}.bn2", self.depthwise(f"{at}.conv_dw", x, 5, 2))), 4)
        x = self.norm(f"{at}.bn3", self.conv(f"{at}.conv_pwl", x, 24, 1))
        embedding = silu(self.norm("bn2", self.conv("conv_head", x, 1280, 1))).mean((2, 3))
        return self.linear("classifier", embedding, 10), embedding


GREY = noise(2, 19, 22, 1)
COLOUR = noise(2, 19, 22, 3)


@pytest.fixture(autouse=True)
def short_networks(monkeypatch):
    kinds = models.NETWORKS.choices
    monkeypatch.setattr(kinds["resnet18"], "depths", (2, 1))
    monkeypatch.setattr(kinds["efficientnet_b0"], "stages", ((1, 3, 16, 1, 1), (6, 5, 24, 1, 2)))


def publish(family, x, path):
    timm = Timm()
    logits, embedding = getattr(timm, family)(x.transpose(0, 3, 1, 2))
    save_file(timm.tensors, path)
    return types.SimpleNamespace(
        path=path, tensors=timm.tensors, logits=np.float32(logits), embedding=np.float32(embedding)
    )


def outputs(network, x):
    network.eval()
    return quick_jit(lambda network: network(x))(network)


@pytest.fixture
def on_the_hub(tmp_path, monkeypatch):
    """Puts a ResNet in the hub client's cache, where a download would have left it."""
    repository = tmp_path / "models--timm--resnet18.a1_in1k"
    (snapshot := repository / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    return publish("resnet", GREY.repeat(3, 3), snapshot / "model.safetensors")


@pytest.mark.parametrize(
    ("name", "family"), [("resnet18", "resnet"), ("efficientnet_b0", "efficientnet")]
)
def test_a_file_in_timms_layout_gives_what_its_layers_give_in_numpy(name, family, tmp_path):
    published = publish(family, COLOUR, tmp_path / "model.safetensors")
    network = build_network(name, COLOUR.shape[1:], 10, start_from=published.path, keep_head=True)
    assert_close(outputs(network, COLOUR), [published.logits, published.embedding], 1e-4)


def test_pretrained_comes_from_the_hubs_cache_for_any_channels_and_classes(on_the_hub):
    network = build_network("resnet18", GREY.shape[1:], 3, start_from="pretrained")
    assert_close(outputs(network, GREY).embedding, on_the_hub.embedding, 1e-4)


def test_a_download_has_telemetry_off_and_leaves_the_switch_as_it_was(on_the_hub, monkeypatch):
    def switches():
        return os.environ.get(name), getattr(huggingface_hub.constants, name)

    def download(repository, file):
        assert (repository, switches()) == ("some/other", ("1", True))
        return on_the_hub.path

    name = "HF_HUB_DISABLE_TELEMETRY"
    monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(huggingface_hub.constants, name, False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert pretrained.download("some/other") == on_the_hub.path
    assert switches() == (None, False)


class WithBackbone(nnx.Module):
    def __init__(self, input_shape, num_classes, *, rngs):
        self.backbone = build_network("resnet18", input_shape, num_classes, rngs=rngs)
        self.head = nnx.Linear(128, num_classes, rngs=rngs)

    def __call__(self, x):
        embedding = self.backbone(x).embedding
        return self.head(embedding), embedding


def test_pretrained_fills_the_backbone_of_a_network_of_the_users_own(on_the_hub):
    uatr_jax.register("mine", WithBackbone)
    network = build_network("mine", GREY.shape[1:], 3, start_from="pretrained")
    assert_close(outputs(network, GREY).embedding, on_the_hub.embedding, 1e-4)


class Ported(nnx.Module):
    def __init__(self, input_shape, num_classes, *, rngs):
        self.conv = nnx.Conv(3, 5, (3, 3), use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(5, rngs=rngs)
        self.mix = nnx.Linear(5, 5, rngs=rngs)
        self.added = nnx.LayerNorm(5, rngs=rngs)

    def __call__(self, x):
        return self.mix(self.norm(self.conv(x)).mean((1, 2)))


def test_a_network_of_the_users_own_starts_from_its_pytorch_twin_or_its_own_arrays(
    tmp_path, capsys
):
    uatr_jax.register("mine", Ported)
    torch = Timm()
    maps = torch.norm("norm", torch.conv("conv", COLOUR.transpose(0, 3, 1, 2), 5, 3))
    expected = np.float32(torch.linear("mix", maps.mean((2, 3)), 5))
    save_file(torch.tensors, path := tmp_path / "twin.safetensors")
    network = build_network("mine", COLOUR.shape[1:], 5, start_from=path)
    assert_close(outputs(network, COLOUR).logits, expected)
    assert "new: 2 arrays, such as added.bias" in capsys.readouterr().err

    own = {
        name: np.array(one[...], order="C") for name, one in weights.variables_of(network).items()
    }
    save_file(own, path)
    again = build_network("mine", COLOUR.shape[1:], 5, start_from=path, seed=1)
    np.testing.assert_equal(*(jax.device_get(jax.tree.leaves(one)) for one in (again, network)))


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda tensors: tensors.pop("layer1.1.bn2.bias"), "layer1.1.bn2.bias"),
        (lambda tensors: tensors.update({"layer3.0.x": noise(1)}), "layer3.0.x"),
        (lambda tensors: tensors.update({"bn1.bias": noise(3)}), "stem.norm.bias"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_the_place(on_the_hub, change, name):
    change(on_the_hub.tensors)
    save_file(on_the_hub.tensors, on_the_hub.path)
    with pytest.raises(UatrError, match=f"do not fit this network, at {name}"):
        build_network("resnet18", (19, 22, 3), 2, start_from="pretrained")


def test_other_mistakes_are_named(on_the_hub):
    with pytest.raises(UatrError, match="do not fit this network"):
        build_network("small_cnn", (19, 22, 3), 2, start_from=on_the_hub.path)
    with pytest.raises(UatrError, match=r"do not fit this network, at head\."):
        build_network("resnet18", (19, 22, 3), 2, start_from="pretrained", keep_head=True)
    with pytest.raises(UatrError, match=r"\(height, width, channels\), not \(19, 22\)"):
        build_network("resnet18", (19, 22), 2)
    on_the_hub.path.write_text("<html>Sign in</html>")
    with pytest.raises(UatrError, match="not a safetensors file"):
        build_network("resnet18", (19, 22, 3), 2, start_from="pretrained")
