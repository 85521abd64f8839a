"""A split is called clean only if that can be verified, and overlap with a run is seen."""

import shutil

import numpy as np
import pytest

from tests.leaky import (
    hum,
    load_images,
    load_sounds,
    write_copies,
    write_pieces,
    write_sound,
    write_turned,
    write_video,
)
from tests.support import write_noise, write_tones
from uatr_jax import UatrError
from uatr_jax.config import DataSettings
from uatr_jax.data import seen, splits


def split(source, **settings):
    return splits.make(source, DataSettings(**settings))


def test_known_vessels_are_clean_and_unknown_ones_unverified(tmp_path):
    assert split(load_sounds(write_tones(tmp_path / "named"))).leaks is False
    write_pieces(tmp_path / "flat")
    made = split(flat := load_sounds(tmp_path / "flat"))
    assert made.leakage.as_result() == {"leaks": None, "near_twins": {"examples": 0, "share": 0}}
    assert "unverified; 0 of 16 test clips (0%) have a near twin in training" in made.protocol
    assert "Vessels are not known, so" in made.protocol
    assert split(flat, split="recording").leaks is True


def test_one_file_in_a_subfolder_does_not_vouch_for_the_loose_ones(tmp_path):
    write_pieces(tmp_path)
    (tmp_path / "low/ace").mkdir()
    (tmp_path / "low/pass0_001.wav").rename(tmp_path / "low/ace/pass0_001.wav")
    made = split(source := load_sounds(tmp_path))
    assert made.leaks is None
    assert "Vessels are not known for 39 of 40 recordings" in made.protocol
    assert source.examples["group"].nunique() == 10


def test_pieces_of_too_few_recordings_are_refused_with_the_cause(tmp_path):
    write_pieces(tmp_path, passes=2)
    with pytest.raises(UatrError, match=r"(?s)copies and pieces count as one.*split=recording"):
        split(load_sounds(tmp_path))


def test_capped_groups_are_unverified_and_the_twins_in_training_are_counted(tmp_path):
    numbers = write_video(tmp_path)
    made = split(load_images(tmp_path), fractions=(0.6, 0.1, 0.3))
    frames = made.table["source"].map(numbers)
    tested, trained = (frames[made.rows(part)].to_numpy() for part in ("test", "train"))
    gaps = np.abs(tested[:, None] - trained).min(1)
    # Frames n apart correlate at 0.9 ** n without their background, and twins at 0.6.
    twins = made.leakage.near_twins["examples"]
    assert 0 < (gaps <= 3).sum() <= twins <= (gaps <= 7).sum() < len(tested)
    assert made.leaks is None
    assert f"unverified; {twins} of {len(tested)} test crops" in made.protocol
    assert "capped" in made.protocol


def test_a_class_whose_files_are_all_too_short_is_named(tmp_path):
    write_noise(write_tones(tmp_path, vessels=1) / "whale/a.wav", 0.05)
    assert (
        "Left out, the whole of the class whale (1): whale/a.wav" in load_sounds(tmp_path).summary
    )


def overlap(trained, other):
    reasons = seen.overlap(seen.record(trained, trained.examples), other, other.examples)
    return reasons.groupby(other.examples["source"]).first()


@pytest.mark.parametrize(
    ("write", "load"),
    [(write_copies, load_sounds), (write_pieces, load_sounds), (write_turned, load_images)],
)
def test_copies_and_pieces_of_what_was_seen_are_overlap_and_nothing_else_is(tmp_path, write, load):
    origins = write(tmp_path / "other")
    one_of_each = {origin: name for name, origin in origins.items()}
    learnt = dict(list(one_of_each.items())[::2])
    for name in learnt.values():
        (tmp_path / "trained" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(tmp_path / "other" / name, tmp_path / "trained" / name)
    reasons = overlap(load(tmp_path / "trained"), load(tmp_path / "other"))
    assert (reasons != "").to_dict() == {name: origins[name] in learnt for name in reasons.index}


def test_a_vessel_is_the_same_in_another_years_folder_or_in_a_table(tmp_path):
    for number, name in enumerate(
        ["2024/low/tug-0", "2024/high/ferry-0", "2025/Low/TUG-0", "2025/Low/tug-1"]
    ):
        write_sound(tmp_path, f"{name}/pass.wav", hum("low", number, 1))
    (tmp_path / "2025/list.csv").write_text(
        "path,label,vessel\nLow/TUG-0/pass.wav,low,Tug-0\nLow/tug-1/pass.wav,low,tug-1\n"
    )
    earlier, later, listed = (
        load_sounds(tmp_path / at) for at in ("2024", "2025", "2025/list.csv")
    )
    assert overlap(earlier, later).tolist() == ["the same subfolder", ""]
    assert overlap(earlier, listed).tolist() == ["the same group", ""]
    assert overlap(listed, earlier).tolist() == ["", "the same subfolder"]
