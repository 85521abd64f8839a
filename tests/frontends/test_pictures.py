import matplotlib
import numpy as np
import pytest
from PIL import Image

from benchmarks import references
from uatr_jax import frontends

NOISE = np.random.default_rng(0).standard_normal((1, 22_050), np.float32)


def test_fefm_matches_librosa_drawn_through_magma(ship_noise):
    pictures = frontends.build("fefm")(ship_noise[:6])
    assert pictures.shape[1:] == (480, 640, 3)
    errors = np.abs(pictures - references.fefm(ship_noise[:6]))
    assert np.mean(errors > 0.01) < 0.02  # A value on a boundary may take the next shade.
    assert np.percentile(errors, 99.9) < 2  # Of 255.


@pytest.mark.parametrize("name", ["cqt", "mfcc", "delta_mfcc", "delta2_mfcc"])
def test_a_single_feature_in_colour_is_matplotlibs_rgb(name):
    values = np.asarray(frontends.build(name)(NOISE))
    assert values.shape == (1, 128, 44, 1)
    scaled = matplotlib.colors.Normalize()(values.ravel())
    drawn = matplotlib.colormaps["magma"](scaled, bytes=True)[:, :3]
    errors = np.abs(frontends.build(name, colour=True)(NOISE).reshape(-1, 3) - drawn)
    assert np.mean(errors > 0) < 0.001
    assert errors.max() <= 2


@pytest.mark.parametrize(
    ("size", "method"),
    [((256, 100), Image.Resampling.NEAREST), ((50, 20), Image.Resampling.BILINEAR)],
)
def test_resizing_matches_pillow(size, method):
    values = np.asarray(frontends.build("fbank")(NOISE))[0, ..., 0]
    resized = frontends.build("fbank", image_size=size)(NOISE)[0, ..., 0]
    np.testing.assert_allclose(
        resized, Image.fromarray(values).resize(size[::-1], method), atol=1e-3
    )
