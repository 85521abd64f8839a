"""Copies and pieces share a group, and files that only belong to one class do not."""

import faiss
import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import signal

from tests.leaky import (
    PITCHES,
    groups_of,
    hum,
    load_images,
    load_sounds,
    partition,
    write_copies,
    write_pieces,
    write_sound,
    write_turned,
)
from tests.support import RATE, texture, write_image, write_noise
from tfds_builders import Folder, ImageFolder, fleet
from uatr_jax.duplicates import flips, neighbours, soundprints, turns


def machinery(label, number, seconds):
    """Twenty weak lines of the vessel's own, in noise."""
    rng = np.random.default_rng([PITCHES[label], number])
    time = np.arange(seconds * RATE) / RATE
    lines = np.sin(2 * np.pi * rng.uniform(20, 880, (20, 1)) * time + rng.uniform(0, 7, (20, 1)))
    return 0.01 * lines.sum(0) + rng.normal(0, 0.05, len(time))


def rumble(label, number, seconds):
    """No line at all, so that only the waveform can tell."""
    noise = np.random.default_rng([PITCHES[label], number]).normal(0, 0.2, (seconds + 1) * RATE)
    return signal.sosfilt(signal.butter(6, 1000, fs=RATE, output="sos"), noise)[RATE:]


@pytest.mark.parametrize(
    ("name", "sound", "seconds"),
    [
        ("{label}/pass{number}_{piece:03}.wav", hum, 2),
        ("{label}/{count}.wav", hum, 2),
        ("{label}/{count}.wav", rumble, 1),
        ("{label}/{count}.ogg", machinery, 2),
        ("{label}/{scrambled}.wav", machinery, 3),
    ],
)
def test_the_pieces_of_each_recording_make_one_group(tmp_path, name, sound, seconds):
    origins = write_pieces(tmp_path, name, sound, seconds=seconds)
    assert groups_of(load_sounds(tmp_path)) == partition(origins)


def test_trimmed_quieter_resampled_and_lossy_copies_make_one_group(tmp_path):
    origins = write_copies(tmp_path)
    assert groups_of(load_sounds(tmp_path)) == partition(origins)


def test_a_copy_under_another_vessels_name_joins_the_two_and_likeness_does_not(tmp_path):
    first, second = np.split(machinery("low", 0, 8), 2)
    write_sound(tmp_path, "low/ace/a.wav", first)
    write_sound(tmp_path, "low/bee/a.wav", first[777:] / 3)
    write_sound(tmp_path, "low/cat/a.wav", second[777:])
    expected = {frozenset({"low/ace/a.wav", "low/bee/a.wav"}), frozenset({"low/cat/a.wav"})}
    assert groups_of(load_sounds(tmp_path)) == expected


def test_whole_recordings_in_sequence_stay_apart_whatever_their_class_shares(tmp_path):
    rng, time = np.random.default_rng(0), np.arange(4 * RATE) / RATE
    chord = 0.05 * np.sin(2 * np.pi * np.arange(100, 800, 100)[:, None] * time).sum(0)
    for number in range(8):
        write_noise(tmp_path / f"tone/{number}.wav", 2, tone_hz=300)
        write_sound(tmp_path, f"chord/{number}.wav", chord + rng.normal(0, 0.003, len(time)))
        write_sound(tmp_path, f"hum/{number}.wav", hum("low", number, 4))
        write_sound(tmp_path, f"rumble/{number}.wav", rumble("low", 10 + number, 2))
        faded = rumble("high", number, 2) * signal.windows.tukey(2 * RATE)
        write_sound(tmp_path, f"faded/{number}.wav", faded)
        write_sound(
            tmp_path, f"click/{number}.wav", np.pad((0.5 + number / 20) ** np.arange(99) / 2, RATE)
        )
        write_sound(tmp_path, f"silent/{number}.wav", np.zeros(RATE + number))
    assert len(groups_of(load_sounds(tmp_path))) == 7 * 8


def test_simulated_vessels_are_not_merged_even_without_their_names(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(16):
        sound = fleet.record_pass(fleet.draw_vessel(fleet.DESIGNS["tanker"], rng), 4, rng)
        write_sound(tmp_path, f"tanker/{number}.wav", sound, fleet.SAMPLE_RATE)
    assert len(groups_of(load_sounds(tmp_path))) == 16


@given(st.integers(1, 30_000), st.integers(20, 9000))
def test_any_length_has_a_print_whose_ends_do_not_depend_on_the_blocks(samples, block):
    sound = hum("low", 0, 4)[:samples].astype(np.float32)
    whole, in_blocks = (
        soundprints.decode([soundprints.take(blocks, RATE)])[0]
        for blocks in ([sound], np.split(sound, range(block, samples, block)))
    )
    for field in ("head", "tail", "autocorrelation", "windows"):
        np.testing.assert_array_equal(whole[field], in_blocks[field])


def test_files_with_no_sound_at_all_have_no_twins(tmp_path):
    for number in range(2):
        write_sound(tmp_path, f"a/{number}.wav", np.zeros(RATE + number))
    builder = Folder(path=tmp_path, clip_s=1)
    assert not len(builder.search.across([np.array([0]), np.array([1])]))


def test_an_excerpt_is_found_late_in_a_long_recording(tmp_path):
    sound = np.random.default_rng(0).normal(0, 0.1, 300 * RATE)
    write_sound(tmp_path, "a/long.wav", sound)
    write_sound(tmp_path, "b/excerpt.wav", sound[280 * RATE + 5 : 283 * RATE])
    assert len({entry.group for entry in Folder(path=tmp_path, clip_s=1).entries}) == 1


def test_turned_images_make_one_group_and_blank_corners_join_no_others(tmp_path):
    origins = write_turned(tmp_path, scenes=30)
    assert groups_of(load_images(tmp_path)) == partition(origins)


@given(st.floats(0, 360), st.booleans(), st.integers(0, 18))
def test_a_copy_is_found_at_any_angle_mirrored_or_zoomed(angle, mirror, margin):
    images = [Image.fromarray(texture(seed, (128, 128))).convert("F") for seed in range(4)]
    copy = images[2].rotate(angle, Image.Resampling.BILINEAR)
    copy = copy.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror else copy
    copy = copy.crop((margin, margin, 128 - margin, 128 - margin))
    pairs = turns.alike_pairs(
        turns.signature(copy)[None], np.stack(list(map(turns.signature, images)))
    )
    assert pairs[pairs[:, 2] > turns.ALIKE, 1].tolist() == [2]


def test_the_index_finds_the_pairs_that_comparing_every_pair_does():
    rng = np.random.default_rng(0)
    signatures = rng.normal(0, 20, (300, flips.SIDE, flips.SIDE))
    for number, view in enumerate(flips.views(signatures[:8])):
        signatures[-1 - number] = (-1) ** number * view[number] + rng.normal(0, 15, view.shape[1:])
    indexed, full = flips.search_index(signatures), flips.compare_in_full(signatures)
    assert len(full) == 8
    np.testing.assert_allclose(indexed, full, atol=1e-5)


def test_a_large_index_finds_near_codes_and_answers_alike_on_any_number_of_cores():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 256, (10_000, 56), np.uint8)
    queries = codes[:500] ^ np.packbits(rng.random((500, 448)) < 0.1, axis=1)
    before, answers = faiss.omp_get_max_threads(), []
    for threads in (1, 3):
        faiss.omp_set_num_threads(threads)
        answers.append(neighbours.Index(codes).search(queries, 4)[0])
    faiss.omp_set_num_threads(before)
    np.testing.assert_array_equal(*answers)
    assert (answers[0][:, 0] == np.arange(500)).mean() > 0.95


def share_parted(builder, origins):
    """The share of files whose origin is in more than one group."""
    groups = {}
    for entry in builder.entries:
        groups.setdefault(origins[entry.recording.source], set()).add(entry.group)
    return np.mean([len(groups[origin]) > 1 for origin in origins.values()])


@pytest.mark.real_data
def test_deepships_pieces_and_copies_stay_together_and_its_whole_files_apart(real_data, tmp_path):
    origins = {"whole": {}, "pieces": {}, "copies": {}}
    for number, path in enumerate(sorted(real_data.glob("deepship/*/*.wav"))):
        sound, rate = soundfile.read(path)
        written = [("whole", sound, rate, "wav"), ("copies", sound, rate, "wav")]
        written += [("copies", sound[777 : 4 * rate], rate, "mp3")]
        written += [("copies", soxr.resample(sound[rate:], rate, 8000), 8000, "flac")]
        for start in range(0, len(sound) - 4 * rate + 1, 4 * rate):
            written.append(("pieces", sound[start : start + 4 * rate], rate, "wav"))
        for kind, own, own_rate, suffix in written:
            name = f"{path.parent.name}/{len(origins[kind])}.{suffix}"
            origins[kind][write_sound(tmp_path / kind, name, own, own_rate)] = number
    for kind in ("pieces", "copies"):
        assert share_parted(Folder(path=tmp_path / kind, clip_s=1), origins[kind]) <= 0.1
    assert len({entry.group for entry in Folder(path=tmp_path / "whole", clip_s=1).entries}) >= 20


@pytest.mark.real_data
def test_sctds_turned_images_stay_together(real_data, tmp_path):
    origins, rng = {}, np.random.default_rng(0)
    for path in sorted(real_data.glob("sctd/images/*"))[::8]:
        image = Image.open(path).convert("L")
        image.thumbnail((200, 200))
        for expand in (False, True):
            name = f"a/{len(origins)}.jpg"
            write_image(tmp_path / name, image.rotate(rng.uniform(-15, 15), expand=expand))
            origins[name] = path
    assert share_parted(ImageFolder(path=tmp_path), origins) <= 0.1
