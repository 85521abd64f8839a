import jax
import numpy as np
import pytest
from flax import nnx

from tests.models.checks import count_parameters, outputs_for
from uatr_jax import models
from uatr_jax.models import mgfgnet

SHAPE = (480, 640, 3)


def test_it_has_the_papers_size_with_three_per_cent_in_cafm():
    full = count_parameters(models.build("mgfgnet", SHAPE, 4))
    assert full == pytest.approx(5.45e6, rel=0.01)
    without = count_parameters(models.build("mgfgnet", SHAPE, 4, cafm_after=None))
    assert full / without == pytest.approx(1.029, abs=0.002)


def test_resnet18_has_its_published_size():
    assert count_parameters(models.build("resnet18", (224, 224, 3), 1000)) == 11_689_512


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (0, (480, 640, 3)),
        (1, (240, 320, 32)),
        (3, (120, 160, 64)),
        (7, (30, 40, 224)),
        (8, (15, 20, 1024)),
        (None, None),
    ],
)
def test_cafm_sits_after_the_chosen_layer(layer, expected, monkeypatch):
    seen, call = [], mgfgnet.CAFM.__call__
    monkeypatch.setattr(
        mgfgnet.CAFM, "__call__", lambda self, x: seen.append(x.shape[1:]) or call(self, x)
    )
    assert outputs_for(models.build("mgfgnet", SHAPE, 4, cafm_after=layer), SHAPE).logits.shape == (
        2,
        4,
    )
    assert seen == ([expected] if expected else [])


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_attention_equals_jaxs_over_the_means_of_tiles(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    layer = mgfgnet.PooledSelfAttention(8, pool=2, rngs=nnx.Rngs(0))
    x = 3 * np.random.default_rng(0).standard_normal((2, 3, 5, 8), np.float32)
    normed = np.asarray(layer.norm(x))
    tiles = [normed[:, i : i + 2, j : j + 2].mean((1, 2)) for i in (0, 2) for j in (0, 2, 4)]
    parts = layer.query(normed), *np.split(layer.key_value(np.stack(tiles, axis=1)), 2, axis=-1)
    attended = jax.nn.dot_product_attention(*(part.reshape(2, -1, 2, 4) for part in parts))
    np.testing.assert_allclose(layer(x), layer.project(attended.reshape(x.shape)), atol=1e-5)
