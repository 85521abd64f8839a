import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import source_of
from uatr_jax import UatrError
from uatr_jax.config import DataSettings
from uatr_jax.data import splits
from uatr_jax.runs import RunDir

SEEDS = st.integers(0, 1000)


def fleets(fewest_vessels):
    """Classes of vessels, each with recordings of very different lengths."""
    vessel = st.lists(st.integers(1, 40), min_size=1, max_size=3)
    classes = st.lists(
        st.lists(vessel, min_size=fewest_vessels, max_size=9), min_size=2, max_size=4
    )
    return classes.map(
        lambda drawn: source_of(
            (f"class{label}", f"ship {label}-{ship}", clips)
            for label, vessels in enumerate(drawn)
            for ship, recordings in enumerate(vessels)
            for clips in recordings
        )
    )


def even_fleet(vessels=10):
    return source_of(
        (label, f"{label}{ship}", 3) for label in "ab" for ship in range(vessels) for _ in "12"
    )


def split(source, **settings):
    return splits.make(source, DataSettings(**settings))


@given(fleets(3), SEEDS)
def test_by_default_no_vessel_is_parted_and_every_class_reaches_every_part(source, seed):
    made = split(source, split_seed=seed)
    assert len(made.table) == len(source.examples)
    assert (made.table.groupby("group")["part"].nunique() == 1).all()
    assert (made.table.groupby("label")["part"].nunique() == 3).all()
    assert not made.leaks
    assert made.fingerprint == split(source, split_seed=seed).fingerprint


@given(fleets(5), SEEDS, st.integers(2, 5))
def test_folds_test_every_example_once(source, seed, folds):
    made = [split(source, split_seed=seed, folds=folds, fold=fold) for fold in range(folds)]
    assert sorted(np.concatenate([one.rows("test") for one in made])) == list(source.examples.index)
    for one in made:
        assert (one.table.groupby("group")["part"].nunique() == 1).all()
        assert (one.table.groupby("label")["part"].nunique() == 3).all()


@pytest.mark.parametrize("unit", ["group", "recording", "clip"])
def test_each_class_is_shared_out_as_asked_and_seeds_differ(unit):
    rng = np.random.default_rng(0)
    source = source_of(
        (label, f"{label}{ship}", rng.integers(1, 30))
        for label, vessels in (("common", 90), ("rare", 25))
        for ship in range(vessels)
        for _ in "12"
    )
    made = [
        split(source, split=unit, fractions=(0.6, 0.1, 0.3), split_seed=seed) for seed in (0, 1)
    ]
    shares = made[0].table.groupby("label")["part"].value_counts(normalize=True).unstack()
    np.testing.assert_allclose(
        shares[["train", "validation", "test"]], [[0.6, 0.1, 0.3]] * 2, atol=0.03
    )
    assert np.isin(made[0].rows("test"), made[1].rows("test")).mean() < 0.6
    assert made[0].leaks == ("LEAKING" in made[0].protocol) == (unit != "group")


@given(SEEDS, st.sampled_from(["recording", "clip"]))
def test_identical_recordings_land_together_even_in_a_leaking_split(seed, unit):
    source = source_of((label, "ship", 4, f"{label}{n // 2}") for label in "ab" for n in range(10))
    table = split(source, split=unit, split_seed=seed).table
    assert (table.groupby(["content", "start_s"])["part"].nunique() == 1).all()


@given(SEEDS)
def test_groups_that_hold_several_classes_stay_whole(seed):
    source = source_of(
        (label, f"site {site}", 1 + site) for site in range(6) for label in "abc"[: 2 + site % 2]
    )
    table = split(source, split_seed=seed).table
    assert (table.groupby("group")["part"].nunique() == 1).all()
    assert (table.groupby("label")["part"].nunique() == 3).all()


def test_too_few_groups_names_the_class_and_the_remedies():
    source = source_of(
        [("cargo", f"c{n}", 5) for n in range(5)] + [("tug", f"t{n % 2}", 5) for n in range(5)]
    )
    with pytest.raises(
        UatrError, match=r"(?s)needs 3.*tug has 2 vessels.*data\.split=recording"
    ) as refusal:
        split(source)
    assert "cargo" not in str(refusal.value)
    with pytest.raises(UatrError, match=r"(?s)needs 6.*cargo has 5.*lower --config\.data\.folds"):
        split(source, folds=6)


def test_a_saved_split_can_be_used_again(tmp_path):
    made = split(even_fleet(), split="clip")
    RunDir(tmp_path).write_split(made.table)
    again = split(even_fleet(), split=tmp_path / "split.csv")
    assert again.fingerprint == made.fingerprint
    assert "LEAKING" in again.protocol


def test_a_split_file_can_list_whole_recordings_and_leave_some_out(tmp_path):
    (path := tmp_path / "mine.csv").write_text(
        "File;Split\na\\0.wav;Train\nB/20.WAV;train\n./a/2.wav;val\na/4.wav;TEST\n"
    )
    made = split(even_fleet(), split=path)
    assert [made.rows(part).tolist() for part in ("train", "test")] == [
        [0, 1, 2, 60, 61, 62],
        [12, 13, 14],
    ]
    assert "without the 108 clips that it does not list" in made.protocol
    assert not made.leaks


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a/9.wav,,train", "line 2: 'a/9.wav' is not among"),
        ("a/0.wav,,trian", "Did you mean 'train'"),
        ("a/0.wav,2,train", "no clip of a/0.wav starts at '2' s"),
        ("a/0.wav,,train\na/0.wav,5,test", "line 3: a/0.wav is already in train"),
        ("a/0.wav,,train\nb/2.wav,,test", "nothing in validation"),
        ("a/0.wav,,train\nb/2.wav,,test\nb/3.wav,,validation", "nothing of b in train"),
        ("a/0.wav,,train\nb/2.wav,,train\na/1.wav,,test\nb/3.wav,,val", "a/0.wav = a/1.wav"),
    ],
)
def test_a_faulty_split_file_is_refused(tmp_path, rows, message):
    source = source_of([("a", "1", 2, "same"), ("a", "1", 2, "same"), ("b", "2", 2), ("b", "3", 2)])
    (path := tmp_path / "mine.csv").write_text("source,start_s,part\n" + rows)
    with pytest.raises(UatrError, match=message):
        split(source, split=path)
