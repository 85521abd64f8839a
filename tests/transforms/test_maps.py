import functools

import jax
import numpy as np
import pytest
from scipy import stats

from tests.transforms.drawing import keys_for, quick_jit
from uatr_jax import frontends
from uatr_jax.config import AugmentSettings
from uatr_jax.data.transforms import Pipeline, average_over_views, mixup
from uatr_jax.types import Outputs

KEYS = keys_for(200)
# Each pixel holds its own row and column, so a result shows where it was taken from.
GRID = np.broadcast_to(np.moveaxis(np.indices((21, 31), np.float32), 0, -1), (200, 21, 31, 2))


def augment(settings, maps, keys):
    pipeline = Pipeline(settings, frontends.build("fbank"), (8000,))
    return np.asarray(quick_jit(pipeline)(keys, maps))


def test_the_keys_of_stored_runs_draw_what_they_drew_when_those_began():
    """The figures are those of the released code, for the same keys."""
    settings = AugmentSettings(
        rotation=20, crop=0.2, flip="all", mask=0.4, channel_db=4, noise_snr_db=(-5, 30)
    )
    keys = jax.random.split(jax.random.key(0), 3)
    maps = augment(settings, GRID[:3], keys)
    _, shares = quick_jit(functools.partial(mixup, 0.4))(maps, maps, keys)
    np.testing.assert_allclose(maps[:, 3, 4, 0], [17.939, 13.1635, -6.3217], atol=1e-3)
    np.testing.assert_allclose(maps.std((1, 2, 3)), [7.2099, 4.7535, 6.7408], atol=1e-3)
    np.testing.assert_allclose(shares, [0.9118, 0.7307, 0.9852], atol=1e-4)


def test_flips_are_exact_and_horizontal_ones_leave_the_rows_alone():
    corners = {
        flip: {tuple(x[0, 0].tolist()) for x in augment(AugmentSettings(flip=flip), GRID, KEYS)}
        for flip in ("horizontal", "both")
    }
    assert corners["horizontal"] == {(0, 0), (0, 30)}
    assert corners["both"] == {(0, 0), (0, 30), (20, 0), (20, 30)}


def test_all_flips_are_the_eight_symmetries_of_a_square():
    square = GRID[:, :, :21]
    seen = {np.asarray(x).tobytes() for x in augment(AugmentSettings(flip="all"), square, KEYS)}
    assert seen == {
        np.rot90(x, n).tobytes() for x in (square[0], square[0, ::-1]) for n in range(4)
    }


def test_a_rotation_keeps_distances_and_spans_its_range():
    turned = augment(AugmentSettings(rotation=30), GRID, KEYS)
    down, across = (turned[:, 10, 20] - turned[:, 10, 15]).T
    np.testing.assert_allclose(np.hypot(down, across), 5, atol=1e-4)
    angles = np.degrees(np.arctan2(down, across))
    assert -30 <= angles.min() < -27 and 27 < angles.max() <= 30


def test_a_crop_keeps_at_least_its_share():
    cropped = augment(AugmentSettings(crop=0.4), GRID, KEYS)
    kept = (cropped[:, 15, 20] - cropped[:, 5, 10]) / 10
    assert 0.6 <= kept.min() < 0.62 and 0.98 < kept.max() <= 1.0001


def test_mixup_draws_the_larger_share_of_a_beta_distribution():
    mixed, share = quick_jit(functools.partial(mixup, 0.4))(
        np.ones((200, 2)), np.zeros((200, 2)), KEYS
    )
    np.testing.assert_allclose(mixed[:, 0], share)
    assert stats.kstest(share, lambda x: 2 * stats.beta.cdf(x, 0.4, 0.4) - 1).pvalue > 0.01


def test_averaging_the_views_makes_any_model_blind_to_flips_and_quarter_turns():
    x, weights = (
        np.random.default_rng(0).standard_normal(shape) for shape in ((3, 5, 5, 2), (50, 4))
    )

    def logits(x, **settings):
        def model(x):
            return Outputs(*[np.tanh(x.reshape(len(x), -1) @ weights)] * 2)

        return average_over_views(AugmentSettings(average_views=True, **settings), model, x).logits

    turned = np.rot90(x, axes=(1, 2))
    np.testing.assert_allclose(
        logits(x, flip="both", rotation=180), logits(turned, flip="both", rotation=180), atol=1e-6
    )
    np.testing.assert_allclose(
        logits(x, flip="horizontal"), logits(x[:, :, ::-1], flip="horizontal"), atol=1e-6
    )
    assert not np.allclose(logits(x, flip="horizontal"), logits(x[:, ::-1], flip="horizontal"))


def test_a_mask_hides_one_stripe_each_way_of_at_most_its_share():
    changed = np.asarray(augment(AugmentSettings(mask=0.3), GRID + 100, KEYS) != GRID + 100).any(-1)
    rows, columns = changed.all(2), changed.mean(1) > 0.9
    assert (rows.sum(1).min(), rows.sum(1).max()) == (0, 7)
    assert 8 <= columns.sum(1).max() <= 10
    assert (np.abs(np.diff(rows.astype(int))).sum(1) <= 2).all()


def test_a_background_adds_power_at_the_ratio_asked_and_a_channel_is_the_same_at_all_times():
    levels = -60 - GRID[..., :1]
    noisy = augment(AugmentSettings(noise_snr_db=(3, 12)), levels, KEYS)
    own, both = ((10 ** (x.astype(float) / 10)).sum((1, 2, 3)) for x in (levels, noisy))
    assert stats.kstest(10 * np.log10(own / (both - own)), stats.uniform(3, 9).cdf).pvalue > 0.01
    gains = augment(AugmentSettings(channel_db=5), levels, KEYS) - levels
    assert gains.std(2).max() < 1e-4
    assert gains.std() == pytest.approx(5, rel=0.25)
