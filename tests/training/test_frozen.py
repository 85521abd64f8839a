"""Training a head on a frozen backbone's kept embeddings."""

import functools
import re

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from safetensors.numpy import save_file

import uatr_jax
from tests.support import stored_arrays, texture
from tests.training.stepping import interrupt
from uatr_jax import models
from uatr_jax.config import AugmentSettings
from uatr_jax.data.transforms import maps, views
from uatr_jax.models import head_only
from uatr_jax.models.classifier import Classifier
from uatr_jax.models.layers import dropout
from uatr_jax.models.network import Network
from uatr_jax.reporting import run_report
from uatr_jax.runs.checkpoints import by_name
from uatr_jax.training import frozen
from uatr_jax.types import Outputs

SHAPE = (6, 6, 1)


class Probe(Network):
    """`flaw` names what keeps it from being cut at its embedding."""

    def __init__(self, input_shape, num_classes, *, flaw: str = "", rngs):
        self.body = nnx.Linear(np.prod(input_shape), 12, rngs=rngs)
        self.head = nnx.Sequential(
            nnx.BatchNorm(12, momentum=0.5, rngs=rngs), nnx.Linear(12, num_classes, rngs=rngs)
        )
        self.flaxs_dropout = nnx.Dropout(0.5, rngs=rngs) if flaw == "Flax's dropout" else None
        self.flaw = flaw
        self.unused = nnx.Linear(2, 2, rngs=rngs)  # As a backbone's own head is. Seeds change it.

    def __call__(self, x, keys=None):
        embedding = nnx.relu(self.body(x.reshape(len(x), -1)))
        if self.flaw == "dropout":
            embedding = dropout(embedding, 0.5, keys, salt=1)
        if self.flaxs_dropout:
            embedding = self.flaxs_dropout(embedding)
        if self.flaw == "differs in training" and keys is not None:
            embedding = embedding / 2
        logits = self.head(dropout(embedding, 0.2, keys, salt=0))
        if self.flaw == "shortcut":
            logits += x.mean((1, 2))
        return Outputs(logits, logits if self.flaw == "logits alone" else embedding)


def width_of(network, shape=SHAPE):
    network.freeze()
    model = Classifier(network, np.float32(0), np.float32(1), "float32")
    cut = head_only.find_cut(model, shape)
    return cut and cut.width


@pytest.mark.parametrize(
    "flaw", ["", "dropout", "Flax's dropout", "differs in training", "shortcut", "logits alone"]
)
def test_a_network_is_cut_only_where_that_changes_nothing(flaw):
    assert width_of(Probe(SHAPE, 3, flaw=flaw, rngs=nnx.Rngs(0))) == (None if flaw else 12)


def test_a_shipped_backbone_with_dropout_before_its_head_is_cut():
    assert width_of(models.build("mobilenet_v3_small", (32, 32, 1), 3), (32, 32, 1)) == 1024


@pytest.mark.parametrize(
    ("flip", "number"), [("none", 1), ("horizontal", 2), ("both", 4), ("all", 8)]
)
def test_the_view_that_is_drawn_is_the_one_that_augmentation_makes(flip, number):
    settings, keys = AugmentSettings(flip=flip), jax.random.split(jax.random.key(0), 64)
    images = np.broadcast_to(np.arange(36, dtype=np.float32).reshape(SHAPE), (64, *SHAPE))

    @jax.jit
    def both_ways(images):
        by_view = jax.numpy.stack(views.views_of(settings, images), axis=1).reshape(64, number, -1)
        made = jax.vmap(functools.partial(maps.warp, flip=flip))(keys, images)
        return views.as_drawn(settings, keys, by_view), made.reshape(64, -1)

    drawn, made = both_ways(images)
    np.testing.assert_array_equal(drawn, made)
    assert len(np.unique(drawn, axis=0)) == number
    assert views.are_all_that_training_sees(settings, SHAPE)


@pytest.mark.parametrize(
    "settings",
    [{"rotation": 5}, {"crop": 0.1}, {"mask": 0.1}, {"mixup": 0.2}, {"flip": "all"}],
    ids=str,
)
def test_any_other_augmentation_rules_kept_embeddings_out(settings):
    assert not views.are_all_that_training_sees(AugmentSettings(**settings), (6, 8, 1))


def test_folds_share_embeddings_and_give_what_the_whole_network_gives(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(run_report, "render", lambda *_: "")
    monkeypatch.setenv("UATR_JAX_CACHE", str(tmp_path / "cache"))
    uatr_jax.register("probe", Probe)
    images = np.stack([texture(seed, (16, 16)) for seed in range(60)])
    data = uatr_jax.Dataset.from_arrays(images, np.arange(60) % 2, groups=np.arange(60))

    def weights_file(seed):
        body = Probe((16, 16, 1), 2, rngs=nnx.Rngs(seed)).body
        arrays = {f"body.{name}": np.array(one) for name, one in by_name(nnx.state(body)).items()}
        save_file(arrays, file := tmp_path / f"{seed}.safetensors")
        return file

    def train(name, fold=0, seed_of_backbone=0, callbacks=(), data=data):
        changes = {"data.folds": 3, "data.fold": fold, "seed": fold, "model.name": "probe"}
        changes |= {"frontend.image_size": 16, "train.start_from": weights_file(seed_of_backbone)}
        config = uatr_jax.load_config("configs/robust_sonar.py", changes)
        uatr_jax.train_and_evaluate(config, tmp_path / name, data=data, callbacks=callbacks)
        return [int(n) for n in re.findall(r"(\d+) computed", capsys.readouterr().err)]

    assert train("first") == [60]
    with pytest.raises(KeyboardInterrupt):
        train("kept", fold=1, callbacks=[interrupt])
    # Resumed, it has its backbone from its checkpoint alone.
    assert train("kept", fold=1) == [0, 0]
    [block] = (tmp_path / "cache/embeddings").glob("*/*.npz")
    block.write_bytes(block.read_bytes()[:200])
    assert train("damaged", fold=2) == [60]
    more = np.concatenate([[texture(seed, (16, 16)) for seed in (60, 61)], images])
    assert train("more", data=uatr_jax.Dataset.from_arrays(more, np.arange(62) % 2)) == [2]
    assert train("other weights", seed_of_backbone=1) == [60]

    monkeypatch.setattr(frozen, "backbone_of", lambda *_: None)
    assert train("whole", fold=1) == []
    expected = stored_arrays(tmp_path / "whole")
    for name, array in stored_arrays(tmp_path / "kept").items():
        np.testing.assert_allclose(array, expected[name], atol=1e-4, err_msg=name)
    kept, whole = (pd.read_csv(tmp_path / run / "predictions.csv") for run in ("kept", "whole"))
    pd.testing.assert_frame_equal(kept, whole, atol=1e-3)
