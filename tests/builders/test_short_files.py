"""Files shorter than a clip are used, and their length says nothing of their class."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal
from sklearn.metrics import roc_auc_score

from tests.support import RATE, write_noise
from tfds_builders import lengths
from tfds_builders.windows import Place
from uatr_jax.config import DataSettings
from uatr_jax.data import loading, splits
from uatr_jax.io import audio


def load(path, rate=RATE, **settings):
    data = DataSettings(name="folder", path=path, clip_s=0.5, **settings)
    return loading.load(data, "audio", sample_rate=rate)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """White noise in both classes, of which one has mostly short files and the other none."""
    root = tmp_path_factory.mktemp("lengths")
    for number, seconds in enumerate([*np.linspace(0.11, 0.4, 30), *[0.5] * 10]):
        write_noise(root / f"brief/{number}.wav", seconds)
    for number in range(20):
        write_noise(root / f"long/{number}.wav", 1.5)
    return root


def repetition(clip):
    """The strongest echo of a clip within itself."""
    echoes = signal.correlate(clip, clip)[len(clip) - 1 :]
    return echoes[1:].max() / echoes[0]


def as_predict_hears(path, rate):
    with audio.open_sound(path, rate) as sound:
        return [clip for *_, clip in audio.covering_windows(sound.blocks, rate // 2, rate // 2)]


def test_a_detector_of_repetition_stays_at_chance(root):
    data = load(root)
    is_brief = data.examples["label"] == "brief"
    assert (len(data), is_brief.sum()) == (100, 40)
    heard = [clip for source in data.files.index for clip in as_predict_hears(root / source, RATE)]
    assert roc_auc_score(is_brief, list(map(repetition, heard))) > 0.85
    scores = list(map(repetition, data.read(range(100))))
    assert roc_auc_score(is_brief, scores) == pytest.approx(0.5, abs=0.03)
    assert any("30 of 100 clips" in line and "45 more clips" in line for line in data.summary)


def test_any_rate_gives_the_same_clips_and_split_and_repeats_as_predict_does(root):
    data, other = load(root), load(root, 4000)
    settings = DataSettings()
    tables = [splits.make(one, settings).table.drop(columns="level_db") for one in (data, other)]
    assert tables[0].equals(tables[1])
    for row, source in other.examples["source"][:40].items():
        np.testing.assert_array_equal(other.read([row]), as_predict_hears(root / source, 4000))


@pytest.mark.parametrize("settings", [{"repeat_short": False}, {"literal": True}])
def test_short_files_are_left_out_on_request_and_by_stored_runs(root, settings):
    data = load(root, **settings)
    assert len(data) == 70
    assert max(map(repetition, data.read(range(70)))) < 0.1
    assert any("shorter than one 0.5 s clip (data.clip_s) (30)" in line for line in data.summary)


@given(st.lists(st.lists(st.none() | st.floats(0.1, 4.9), min_size=1, max_size=40), min_size=1))
def test_every_class_ends_with_the_same_share_below_any_length(classes):
    places = {
        f"{label}/{number}": [Place(0, str(label), length)]
        for label, own in enumerate(classes)
        for number, length in enumerate(own)
    }
    cut = lengths.equalised(places, 5, multi_label=False)
    after = [
        np.array([cut[f"{label}/{number}"][0].length_s or 5 for number in range(len(own))])
        for label, own in enumerate(classes)
    ]
    before = [np.array([length or 5 for length in own]) for own in classes]
    for bar in 0.5, 1, 2, 4, 5:
        needed = max((own < bar).mean() for own in before)
        assert all(abs((own < bar).mean() - needed) <= 0.501 / len(own) for own in after)
    assert all((now <= then).all() for now, then in zip(after, before, strict=True))


@pytest.mark.parametrize(("mixed", "share"), [(1, 0), (20, 1)])
def test_short_mixtures_count_as_a_class_unless_they_are_very_few(mixed, share):
    places = {f"{number}": [Place(0, "ferry;tug", 1)] for number in range(mixed)}
    places["long"] = [Place(5 * number, "tug") for number in range(40)]
    cut = lengths.equalised(places, 5, multi_label=True)
    assert np.mean([place.length_s == 1 for place in cut["long"]]) == share


def test_a_cut_keeps_the_selection_that_the_clip_was_placed_around():
    places = {"a": [Place(10, "seal", focus_s=14)], "b": [Place(0, "tug", 1)]}
    assert lengths.equalised(places, 5, multi_label=False)["a"] == [Place(13.5, "seal", 1, 14)]
