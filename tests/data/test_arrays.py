import dataclasses
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.leaky import groups_of, hum, partition
from tests.support import RATE, texture, write_image
from uatr_jax import UatrError, frontends, load_config
from uatr_jax.components.recipe import resolve
from uatr_jax.config import DataSettings
from uatr_jax.data import loading, splits
from uatr_jax.data.dataset import Dataset

from_arrays = Dataset.from_arrays
LABELS = ["tug", "ferry"] * 6


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def by_row(origins):
    return partition({str(row): origin for row, origin in enumerate(origins)})


def as_run_reads(data, config="cnn_lstm", **overrides):
    """The data and the front end of a run on a shipped config."""
    dotted = {key.replace("__", "."): value for key, value in overrides.items()}
    run = resolve(loading.configured(load_config(f"configs/{config}.py", dotted), data))
    frontend = frontends.build(**run.frontend)
    source = loading.load_checked(run.data, frontend.medium, data, **frontend.reading)
    assert source.input_shape == frontend.input_shape(run.data)
    return source, frontend


@given(
    sizes=st.lists(st.integers(1, 5), min_size=16, max_size=24),
    seed=st.integers(0, 1000),
    folds=st.sampled_from([0, 3]),
)
@settings(max_examples=20)
def test_no_group_and_no_pair_of_identical_rows_is_parted(sizes, seed, folds):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    inputs = noise(len(groups), 5, seed=seed)
    copy, original = rng.choice(len(groups), 2, replace=False)
    inputs[copy] = inputs[original]
    data = from_arrays(inputs, groups % 2, groups=groups)
    made = [
        splits.make(data, DataSettings(split_seed=seed, folds=folds, fold=fold))
        for fold in range(max(folds, 1))
    ]
    for split in made:
        parts = split.table["part"]
        assert (parts.groupby(groups).nunique() == 1).all()
        assert (parts.groupby(groups % 2).nunique() == 3).all()
        assert parts[copy] == parts[original]
        assert split.leaks is False
    if folds:
        tested = np.concatenate([split.rows("test") for split in made])
        assert sorted(tested) == list(range(len(groups)))


@given(
    length=st.integers(1000, 3000),
    hop=st.floats(0.1, 0.7),
    dtype=st.sampled_from([np.int16, np.float32, np.float64]),
    seed=st.integers(0, 1000),
)
@settings(max_examples=10)
def test_shuffled_overlapping_windows_stay_with_their_recording(length, hop, dtype, seed):
    rng, origins, windows = np.random.default_rng(seed), np.repeat(np.arange(6), 3), []
    for row, origin in enumerate(origins):
        recording = 1000 * noise(3 * length, seed=[seed, origin])
        window = recording[round(row % 3 * hop * length) :][:length]
        # Windows of floats are often normalised one by one.
        windows.append(window if dtype == np.int16 else (window - window.mean()) / window.max())
    order = rng.permutation(len(origins))
    inputs, origins = np.array(windows).astype(dtype)[order], origins[order]
    data = from_arrays(inputs, origins % 2, groups=np.arange(18), sample_rate=RATE)
    assert groups_of(data) == by_row(origins)


def test_louder_copies_and_adjoining_pieces_are_joined_but_a_common_beep_joins_nothing():
    sounds = [hum("low", number, 2) for number in range(6)]
    pieces = [piece for sound in sounds for piece in np.split(sound, 2)]
    requantised = [np.round(3000 * sound[:RATE]) / 2**15 for sound in sounds]
    origins = np.concatenate([np.repeat(np.arange(6), 2), np.arange(6)])
    data = from_arrays(pieces + requantised, origins % 2, sample_rate=RATE)
    assert groups_of(data) == by_row(origins)

    beeping = noise(12, RATE)
    beeping[:, :400] = noise(400, seed=1)
    data = from_arrays(beeping, LABELS, groups=range(12), sample_rate=RATE)
    assert groups_of(data) == by_row(range(12))


@pytest.mark.parametrize(
    ("as_given", "medium"),
    [
        (lambda pixels: pixels, "image"),
        (lambda pixels: np.repeat(pixels[..., None] / 255, 3, -1), "image"),
        (lambda pixels: (pixels - 128.0) / 50, "features"),
    ],
)
def test_flipped_and_turned_images_stay_with_their_originals(as_given, medium):
    originals = np.stack([texture(seed, (40, 40)) for seed in range(8)])
    pixels = np.concatenate([originals, originals[:, ::-1], np.rot90(originals, 1, (1, 2))])
    data = from_arrays(as_given(pixels), np.arange(24) % 2, groups=np.arange(24))
    assert data.medium == medium
    assert groups_of(data) == by_row(np.arange(24) % 8)


def test_without_groups_the_split_is_unverified_and_says_why():
    def split(groups, **choice):
        return splits.make(from_arrays(noise(12, 4), LABELS, groups), DataSettings(**choice))

    assert split(None).leaks is None
    assert "from_arrays was given no groups, so" in split(None).protocol
    partly = split([None, np.nan, "unknown", *range(9)])
    assert partly.leaks is None
    assert "for 3 of 12 rows" in partly.protocol
    assert partly.table["group"].nunique() == 12
    assert split([0, 1] * 6, split="recording").leaks is True


def test_every_kind_of_array_gives_the_same_dataset():
    inputs, labels = noise(12, 4).round(), np.array([10, 2] * 6)
    groups = np.arange(12) // 2
    expected = from_arrays(inputs, labels, groups)
    assert expected.classes == ["2", "10"]
    np.testing.assert_array_equal(expected.read([3, 1]), inputs[[3, 1]])
    shuffled_index = np.arange(12)[::-1]
    for kind in (np.ndarray.tolist, jnp.asarray, lambda array: array.astype(np.float32)):
        assert from_arrays(*map(kind, (inputs, labels, groups))).fingerprint == expected.fingerprint
    in_pandas = from_arrays(
        pd.DataFrame(inputs), pd.Series(labels, shuffled_index, "category"), groups.astype(bytes)
    )
    assert in_pandas.fingerprint == expected.fingerprint
    assert from_arrays(inputs, pd.Categorical(LABELS, ["x", "tug", "ferry"])).classes == LABELS[:2]
    changed = [(inputs + 1, labels, groups), (inputs, labels[::-1], groups), (inputs, labels, None)]
    assert expected.fingerprint not in {from_arrays(*one).fingerprint for one in changed}


def test_tensors_of_pytorch_are_taken_even_from_a_graph():
    torch = pytest.importorskip("torch")
    inputs = torch.arange(48.0, requires_grad=True).reshape(12, 4).bfloat16()
    data = from_arrays(inputs, torch.arange(12) % 2, list(torch.arange(12) // 2))
    np.testing.assert_array_equal(data.read([1]), [[4, 5, 6, 7]])
    assert data.examples["group"].tolist() == [str(row // 2) for row in range(12)]


def test_a_memmap_is_never_copied_whole(tmp_path):
    inputs = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float64, (400, 50_000))
    inputs[:, 0] = np.arange(400)
    tracemalloc.start()
    source, _ = as_run_reads(from_arrays(inputs, np.arange(400) % 2), frontend__name="identity")
    assert source.read([7])[0, 0] == 7
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < inputs.nbytes / 3


def with_nan():
    inputs = noise(12, 4)
    inputs[7, 2] = np.nan
    return inputs


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (dict(labels=LABELS[1:]), "12 rows, but there are 11 labels"),
        (dict(groups=range(5)), "12 rows, but there are 5 groups"),
        (dict(groups="vessel"), "groups must be a sequence"),
        (dict(inputs=with_nan()), "Row 7 of inputs holds NaN"),
        (dict(inputs=1e300 * noise(12, 4)), "Row 0 of inputs"),
        (dict(inputs=[[1, 2]] * 11 + [[1]]), r"row 11 has \(1,\)"),
        (dict(inputs=["a.wav"] * 12), "not text"),
        (dict(inputs=noise(12)), r"got shape \(12,\)"),
        (dict(inputs=noise(12, 4) + 0j), "complex"),
        (dict(inputs=noise(12, 3, 8, 8)), "channels first"),
        (dict(labels=["tug"] * 12), "every label is 'tug'"),
        (dict(labels=np.eye(2)[np.arange(12) % 2]), "one-hot"),
        (dict(labels=[[], ["tug", "ferry"]] * 6), "No label is given for 6 rows"),
        (dict(labels=noise(12)), "whole numbers"),
        (dict(labels=[*LABELS[1:], np.nan]), "No label is given for 1 row, such as 11"),
        (dict(sample_rate=16), "whole number of hertz"),
        (dict(medium="audio"), "need sample_rate"),
        (dict(inputs=noise(12, 100, 2), sample_rate=RATE), "Mix the channels"),
        (dict(medium="images"), "Did you mean 'image'"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(UatrError, match=message):
        from_arrays(**dict(inputs=noise(12, 4), labels=LABELS) | mistake)


def test_arrays_that_do_not_fit_the_config_or_have_changed_are_refused():
    data = from_arrays(inputs := noise(12, 100), LABELS)
    for config, overrides, message in (
        ("cnn_lstm", {}, "takes waveforms, but the arrays are ready features.*sample_rate"),
        ("bahtnet", {"frontend__name": "identity"}, "rank 3.*cnn_lstm"),
        ("cnn_lstm", {"frontend__name": "identity", "data__ignore": "tugs"}, "Did you mean 'tug'"),
        ("cnn_lstm", {"frontend__name": "identity", "data__ignore": "tug"}, "Too few classes"),
    ):
        with pytest.raises(UatrError, match=message):
            as_run_reads(data, config, **overrides)
    with pytest.raises(UatrError, match="not be a tuple"):
        as_run_reads((inputs, LABELS))
    inputs *= 2
    with pytest.raises(UatrError, match="has changed"):
        as_run_reads(data, frontend__name="identity")


def test_classes_are_renamed_and_ignored_and_the_users_config_is_left_alone():
    data = from_arrays(inputs := noise(12, 4), list("abcd") * 3)
    source, _ = as_run_reads(data, frontend__name="identity", data__ignore="a", data__rename__d="b")
    assert source.classes == ["b", "c"]
    assert source.labels.tolist() == [0, 1, 0] * 3
    np.testing.assert_allclose(source.read([0, 3]), inputs[[1, 5]], rtol=1e-6)
    config = load_config("configs/bahtnet.py")
    assert loading.configured(config, data).train.epochs > config.train.epochs
    assert config.data.name == "simulated"


def test_a_front_end_is_given_of_arrays_what_it_is_given_of_the_same_files(tmp_path):
    waves = (3000 * noise(2, RATE) + 500).astype(np.int16)
    pixels = np.stack([texture(0), texture(1)])
    for label, wave, picture in zip("ab", waves, pixels, strict=True):
        write_image(tmp_path / f"images/{label}/0.png", picture)
        (tmp_path / "sounds" / label).mkdir(parents=True)
        soundfile.write(tmp_path / f"sounds/{label}/0.wav", wave, RATE)
    for data, config, folder in (
        (from_arrays(waves, ["a", "b"], sample_rate=RATE), "bahtnet", "sounds"),
        (from_arrays(pixels, ["a", "b"]), "sonar_mobilevit", "images"),
    ):
        source, frontend = as_run_reads(data, config)
        listed = DataSettings(name="folder", path=tmp_path / folder, clip_s=1)
        files = loading.load(listed, frontend.medium, **frontend.reading)
        np.testing.assert_allclose(source.read([0, 1]), files.read([0, 1]), atol=1e-6)


def test_identity_keeps_the_values_and_adds_only_the_channel_that_a_network_needs():
    maps = from_arrays(inputs := noise(12, 9, 7), LABELS)
    source, frontend = as_run_reads(maps, "bahtnet", frontend__name="identity")
    np.testing.assert_allclose(frontend(source.read([2])), inputs[2:3, ..., None], rtol=1e-6)

    waves = from_arrays(inputs := noise(12, 300), LABELS, sample_rate=RATE)
    source, frontend = as_run_reads(waves, frontend__name="identity")
    assert source.sample_rate == RATE
    assert np.corrcoef(frontend(source.read([2]))[0], inputs[2])[0, 1] > 0.9999
    assert dataclasses.replace(frontend, rank=2).output_shape((300,)) == (300, 1)


def test_a_feature_is_scaled_in_any_unit_and_a_constant_one_is_not_blown_up():
    frontend = frontends.build("identity", shape=(3,))
    deviation = frontend.deviation(np.array([1e-9, 0, 50]), np.array([1e-10, 0, 1e-6]))
    np.testing.assert_allclose(deviation, [1e-10, 1, 50])
