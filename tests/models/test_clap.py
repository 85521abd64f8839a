"""CLAP against Transformers: a small tower that is written here, and the real one if cached."""

import importlib.util

import numpy as np
import pytest
import soundfile
from flax import nnx
from safetensors.numpy import save_file
from scipy import signal

import uatr_jax
from tests.support import write_tones
from uatr_jax import frontends
from uatr_jax.models import pretrained
from uatr_jax.models.clap import CLAP

SHAPE, ENCODER = (64, 1001, 1), "audio_model.audio_encoder."
DEPTHS, WIDTH, EMBEDDING = (2, 2), 8, 6
# What Transformers gives for the small tower and the first clip, which a test here holds it to.
FROM_TRANSFORMERS = [-0.115949, -0.286553, 0.740278, 0.474676, -0.139101, 0.334314]


def small_tower():
    """In Transformers' layout, with every value random. This generator's numbers never change."""
    random, tensors = np.random.RandomState(0), {}

    def add(name, *shape, mean=0.0, spread=0.3):
        tensors[name] = np.float32(mean + spread * random.standard_normal(shape))

    def dense(name, outputs, *inputs):
        add(f"{name}.weight", outputs, *inputs, spread=1.5 * np.prod(inputs) ** -0.5)
        add(f"{name}.bias", outputs)

    def norm(name, width):
        add(f"{name}.weight", width, mean=1)
        add(f"{name}.bias", width)

    norm(f"{ENCODER}batch_norm", 64)
    add(f"{ENCODER}batch_norm.running_mean", 64, mean=-10, spread=3)
    add(f"{ENCODER}batch_norm.running_var", 64, mean=100, spread=10)
    dense(f"{ENCODER}patch_embed.proj", WIDTH, 1, 4, 4)
    dense(f"{ENCODER}patch_embed.mel_conv2d", WIDTH, 1, 4, 12)
    norm(f"{ENCODER}patch_embed.norm", WIDTH)
    for stage, depth in enumerate(DEPTHS):
        width = WIDTH << stage
        for block in range(depth):
            at = f"{ENCODER}layers.{stage}.blocks.{block}."
            for name in ("self.query", "self.key", "self.value", "output.dense"):
                dense(f"{at}attention.{name}", width, width)
            add(f"{at}attention.self.relative_position_bias_table", 225, 4 << stage, spread=1)
            dense(f"{at}intermediate.dense", 4 * width, width)
            dense(f"{at}output.dense", width, 4 * width)
            norm(f"{at}layernorm_before", width)
            norm(f"{at}layernorm_after", width)
    norm(f"{ENCODER}layers.0.downsample.norm", 4 * WIDTH)
    add(f"{ENCODER}layers.0.downsample.reduction.weight", 2 * WIDTH, 4 * WIDTH)
    norm(f"{ENCODER}norm", 2 * WIDTH)
    dense("audio_projection.linear1", EMBEDDING, 2 * WIDTH)
    dense("audio_projection.linear2", EMBEDDING, EMBEDDING)
    add("text_projection.linear1.weight", 2, 2)
    return tensors


@pytest.fixture
def small(monkeypatch, tmp_path):
    for name, value in dict(depths=DEPTHS, width=WIDTH, embedding_width=EMBEDDING).items():
        monkeypatch.setattr(CLAP, name, value)
    save_file(small_tower(), tmp_path / "clap.safetensors")
    return tmp_path / "clap.safetensors"


@pytest.fixture(scope="module")
def clips():
    """Noise that swells, and a rising tone, so that every fold of the picture differs."""
    time = np.arange(240_000) / 48_000
    noise = np.random.RandomState(0).standard_normal(len(time))
    swelling = signal.lfilter([1], [1, -0.9], noise) * 0.002 * (1 + time)
    return np.float32([swelling + 0.05 * signal.chirp(time, 100, 5, 9000), 0.01 * noise])


def ours(weights, clips):
    network = uatr_jax.build_network("clap", SHAPE, 2, start_from=weights)
    return nnx.jit(lambda network, x: network(x).embedding)(
        network, frontends.build("clap_mel")(clips)
    )


def of_transformers(tensors, clips, **sizes):
    """With no clip marked as longer. Its extractor marks one at random, which changes that one."""
    transformers = pytest.importorskip("transformers", reason="comes with the benchmarks extra")
    import torch

    tower = transformers.ClapAudioModelWithProjection(
        transformers.ClapAudioConfig(enable_fusion=True, **sizes)
    )
    audio = {name: torch.tensor(tensors[name]) for name in tensors if name.startswith("audio")}
    lacking, unknown = tower.load_state_dict(audio, strict=False)
    assert not unknown
    assert all("fusion_model" in name or name.endswith(("_index", "_tracked")) for name in lacking)
    extractor = transformers.ClapFeatureExtractor(frequency_min=50)
    features = extractor(list(clips), sampling_rate=48_000, return_tensors="pt")["input_features"]
    with torch.inference_mode():
        projected = tower.eval()(features.float(), torch.zeros(len(clips), 1)).audio_embeds
    return torch.nn.functional.normalize(projected, dim=1).numpy()


def test_a_small_tower_gives_what_transformers_does(small, clips):
    actual = ours(small, clips)
    np.testing.assert_allclose(actual[0], FROM_TRANSFORMERS, atol=1e-5)
    expected = of_transformers(
        small_tower(),
        clips,
        depths=DEPTHS,
        num_attention_heads=(4, 8),
        patch_embeds_hidden_size=WIDTH,
        hidden_size=2 * WIDTH,
        projection_dim=EMBEDDING,
    )
    np.testing.assert_allclose(expected[0], FROM_TRANSFORMERS, atol=2e-6)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_the_published_weights_give_what_transformers_does(clips):
    from huggingface_hub import try_to_load_from_cache

    if not try_to_load_from_cache(CLAP.hub_weights, "model.safetensors"):
        pytest.skip(f"{CLAP.hub_weights} has not been downloaded")
    expected = of_transformers(pretrained.TensorFile(pretrained.download(CLAP.hub_weights)), clips)
    np.testing.assert_allclose(ours("pretrained", clips), expected, atol=2e-5)


def test_only_the_audio_tower_is_read_and_only_the_fused_one(small, monkeypatch):
    read, get = [], pretrained.TensorFile.__getitem__
    monkeypatch.setattr(
        pretrained.TensorFile,
        "__getitem__",
        lambda file, name: read.append(name) or get(file, name),
    )
    uatr_jax.build_network("clap", SHAPE, 2, start_from=small)
    assert {name.partition("_")[0] for name in read} == {"audio"}
    save_file({name: own for name, own in small_tower().items() if "mel_conv" not in name}, small)
    with pytest.raises(uatr_jax.UatrError, match="unfused CLAP"):
        uatr_jax.build_network("clap", SHAPE, 2, start_from=small)
    with pytest.raises(uatr_jax.UatrError, match=r"features are 128x216x3\. Use frontend\.name"):
        uatr_jax.build_network("clap", (128, 216, 3), 2)


def test_the_recipe_keeps_claps_units_and_its_run_embeds_and_exports(small, tmp_path, capsys):
    changes = {"data.name": "folder", "data.path": str(write_tones(tmp_path / "data", vessels=3))}
    changes |= {
        "data.clip_s": "1",
        "data.fractions": "(0.34, 0.33, 0.33)",
        "test.worst_errors": "0",
    }
    changes |= {"train.start_from": str(small), "train.batch_size": "4", "train.epochs": "4"}
    config = uatr_jax.load_config("configs/clap_audio.py", changes)
    uatr_jax.train_and_evaluate(config, tmp_path / "run")
    assert "The head is trained on embeddings" in capsys.readouterr().err

    model = uatr_jax.load(tmp_path / "run")
    wave = np.float32(0.1 * np.random.default_rng(0).standard_normal((1, 48_000)))
    soundfile.write(tmp_path / "a.wav", wave[0], 48_000, "FLOAT")
    # What an untrained network gives on unscaled features, and so the same in every fold.
    network = uatr_jax.build_network("clap", SHAPE, 2, start_from=small)
    features = frontends.build("clap_mel", absolute_level=False)(wave)
    expected = nnx.jit(lambda network: network(features).embedding)(network)
    np.testing.assert_allclose(model.embed(tmp_path / "a.wav")[1], expected, atol=1e-5)

    if not importlib.util.find_spec("jax2onnx"):
        pytest.skip("exporting comes with the onnx extra")
    assert model.export(tmp_path / "a.onnx") < 1e-3
