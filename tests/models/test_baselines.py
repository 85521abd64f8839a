"""The baselines against their published sizes, and against timm where it is installed."""

import numpy as np
import pytest
from flax import nnx

from tests.models.checks import count_parameters, outputs_for
from uatr_jax import models
from uatr_jax.components import networks
from uatr_jax.models import pretrained

# With ImageNet's 1,000 classes at 224x224, as torchvision and timm count them.
PUBLISHED = {
    "densenet121": 7_978_856,
    "efficientnet_b0": 5_288_548,
    "efficientnet_b1": 7_794_184,
    "efficientnet_b2": 9_109_994,
    "efficientnet_b3": 12_233_232,
    "mobilenet_v1": 4_231_976,
    "mobilenet_v2": 3_504_872,
    "mobilenet_v3_large": 5_483_032,
    "mobilenet_v3_small": 2_542_856,
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "swin_t": 28_288_354,
    "vit": 86_567_656,
}


@pytest.mark.parametrize(("name", "size"), PUBLISHED.items())
def test_a_baseline_has_its_published_size(name, size):
    assert count_parameters(models.build(name, (224, 224, 3), 1000)) == size


def test_the_other_sizes_are_as_published():
    attentive = models.build("mobilenet_v2_ca", (224, 224, 3), 1000)
    assert round(count_parameters(attentive) / 1e6, 2) == 3.95
    assert round(count_parameters(models.build("yamnet", (64, 96, 1), 521)) / 1e6, 1) == 3.7
    vggish = models.build("vggish", (64, 96, 1), 2)
    assert count_parameters(vggish) - count_parameters(vggish.head) == 72_141_184


@pytest.mark.parametrize("whole", ["resnet18", "densenet121"])
def test_a_partial_network_is_the_smaller_and_takes_a_tiny_input(whole):
    name = {"resnet18": "csp_resnet18", "densenet121": "csp_densenet"}[whole]
    network = models.build(name, (5, 3, 1), 1000)
    assert count_parameters(network) < PUBLISHED[whole]
    assert outputs_for(network, (5, 3, 1)).logits.shape == (2, 1000)


def assert_same_logits(network, theirs, shape):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    network.eval()
    with torch.inference_mode():
        expected = theirs.eval()(torch.from_numpy(x).permute(0, 3, 1, 2)).numpy()
    actual = nnx.jit(lambda network: network(x).logits)(network)
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, kind in models.NETWORKS.choices.items()
        if kind.hub_weights.startswith("timm/")
    ],
)
def test_imagenet_weights_give_timms_logits(name):
    timm = pytest.importorskip("timm", reason="timm comes with the benchmarks extra")
    from huggingface_hub import try_to_load_from_cache

    network = models.build(name, (97, 130, 3), 1000)
    if not try_to_load_from_cache(network.hub_weights, "model.safetensors"):
        pytest.skip(f"{network.hub_weights} has not been downloaded")
    path = pretrained.download(network.hub_weights)
    networks.set_weights(network, path, head=True)
    theirs = timm.create_model(network.hub_weights.removeprefix("timm/"), checkpoint_path=path)
    assert_same_logits(network, theirs, (97, 130, 3))


@pytest.mark.parametrize("name", ["densenet121", "swin_t", "vit"])
def test_a_baseline_computes_what_timms_does(name):
    pytest.importorskip("timm", reason="timm comes with the benchmarks extra")
    from benchmarks.twins.timm_models import twin_of

    shape = (97, 130, 3) if name == "densenet121" else (224, 224, 3)
    network = models.build(name, shape, 4, **({"depth": 2} if name == "vit" else {}))
    assert_same_logits(network, twin_of(name, network), shape)


def test_dinov2s_weights_give_the_features_that_transformers_does():
    transformers = pytest.importorskip("transformers", reason="comes with the benchmarks extra")
    import torch
    from huggingface_hub import try_to_load_from_cache

    # At its own size, since the two resize the positions differently.
    network = models.build("dinov2", (518, 518, 3), 2)
    if not try_to_load_from_cache(network.hub_weights, "model.safetensors"):
        pytest.skip(f"{network.hub_weights} has not been downloaded")
    tensors = pretrained.TensorFile(pretrained.download(network.hub_weights))
    networks.set_weights(network, pretrained.download(network.hub_weights))
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    stored = {name: torch.tensor(own) for name, own in tensors.items()}
    theirs = transformers.Dinov2Model.from_pretrained(None, config=config, state_dict=stored)
    x = np.random.default_rng(0).standard_normal((1, 518, 518, 3), np.float32)
    with torch.inference_mode():
        [tokens] = theirs.eval()(torch.from_numpy(x).permute(0, 3, 1, 2)).last_hidden_state.numpy()
    [actual] = nnx.jit(lambda network: network(x).embedding)(network)
    np.testing.assert_allclose(actual, np.hstack([tokens[0], tokens[1:].mean(0)]), atol=1e-3)
