"""Finds recordings that are copies of one another, or pieces of one longer recording.

Copies share the fine detail of their noise. Pieces share their spectral lines, and one's waveform
may run on into the next one's. Names in sequence lower the bar for that, but prove nothing alone.
"""

import itertools
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import linalg

from uatr_jax.duplicates import neighbours
from uatr_jax.duplicates.soundprints import (
    BIN_HZ,
    BINS,
    EDGE,
    FIRST_BIN,
    HIGHEST_LINE_DB,
    STEPS_A_DB,
)
from uatr_jax.duplicates.twins import NO_TWINS, Bond, Grouping, Kind, as_twins, join
from uatr_jax.process import side_effects
from uatr_jax.process.console import progress

with side_effects.undone():
    from threadpoolctl import threadpool_limits

Pairs = Int[np.ndarray, "pairs 2"]
Sides = Sequence[Int[np.ndarray, " files"]]
"""Two sets of files. Given them, a search finds only twins with a file in each."""

NEIGHBOURS = 16
# Unrelated landmarks differ in half of their bits, give or take 0.026.
MOST_BITS_APART = 0.28 * BINS
# Copies share this much of the shorter one's landmarks, or this many: more than a common jingle.
SHARED_SHARE, SHARED_ENOUGH = 0.2, 20
# The lines of two pieces of a real recording, each the mean of n windows, correlate at about
# n / (n + 14). The bar for pieces is 0.8 of that, within these bounds.
NOISE_WINDOWS, EXPECTED_SHARE, BAR_BOUNDS = 14, 0.8, (0.35, 0.6)
# Shares of that bar: for names in sequence; for those, where most of a class's have proved to be
# pieces; and for twins that are only counted.
IN_SEQUENCE, AMONG_PIECES, FAINT = 0.9, 0.45, 0.8
MOST_SHAPE_DB, MOST_TONE_HZ = 3.0, 0.25
# The log-odds that a waveform runs on: enough for adjacent names; for any files of one shape
# and a little likeness; and with more likeness.
SURE_SEAM, CLEAR_SEAM, LIKELY_SEAM = 8, 6, 3
# Those two, as shares of the bar. Names in sequence need only the first.
A_LITTLE_ALIKE, MORE_ALIKE = 0.35, 0.6
# A spectrum smoother than this, such as a click's, has no lines to compare.
FAINTEST_LINES_DB = 0.2
# With fewer files than this, a class's median says nothing of the class.
FEWEST_FOR_TRAITS = 5
# Likeness alone may gather this share of a class, and no more files than this.
LARGEST_SHARE, LARGEST = 1 / 3, 2000


class Sounds(NamedTuple):
    """Some recordings, with their prints as `soundprints.decode` gives them."""

    prints: np.ndarray
    landmarks: neighbours.Codes
    names: np.ndarray
    labels: np.ndarray
    identified: Bool[np.ndarray, " files"]
    """Whether the vessel is known. Likeness alone never makes twins of two such files."""


def _candidates(lines: Float[np.ndarray, "files bins"], sides: Sides | None) -> Pairs:
    codes = neighbours.signs([lines])
    ours, theirs = sides or [np.arange(len(codes))] * 2
    found = neighbours.candidates(codes[ours], codes[theirs], NEIGHBOURS, same_set=not sides)
    return np.column_stack([ours[found[:, 0]], theirs[found[:, 1]]])


def _copies(sounds: Sounds, sides: Sides | None) -> np.ndarray:
    counts, codes = sounds.prints["landmarks"], sounds.landmarks
    owners = np.repeat(np.arange(len(counts)), counts)
    ours, theirs = (
        [np.flatnonzero(np.isin(owners, side)) for side in sides]
        if sides
        else [np.arange(len(owners))] * 2
    )
    index, matches = neighbours.Index(codes[theirs]), [np.empty((0, 2), int)]
    for rows in neighbours.in_blocks(len(ours), "Searching"):
        found, distances = index.search(codes[ours[rows]], NEIGHBOURS)
        close = neighbours.as_pairs(np.where(distances < MOST_BITS_APART, found, -1), rows.start)
        matches.append(np.column_stack([ours[close[:, 0]], owners[theirs[close[:, 1]]]]))
    landmark, other = np.vstack(matches).T
    table = pd.DataFrame({"landmark": landmark, "one": owners[landmark], "other": other})
    shared = table.query("one != other").groupby(["one", "other"])["landmark"].nunique()
    pairs, found = shared.index.to_frame().to_numpy(int), shared.to_numpy()
    shares = found / counts[pairs].min(1)
    twins = as_twins(pairs, shares.clip(max=1), Kind.COPY, Bond.FIRM)
    return twins[(shares >= SHARED_SHARE) | (found >= SHARED_ENOUGH)]


def _adjacent(sounds: Sounds) -> tuple[Pairs, Bool[np.ndarray, " pairs"]]:
    """Files of a class that follow each other by path or by name, and whether they count on."""
    counted_on: dict[tuple[int, int], bool] = {}
    for names in (sounds.names, [PurePosixPath(name).name for name in sounds.names]):
        parts = [re.split(r"([0-9]+)", name.casefold()) for name in names]
        words, numbers = [own[::2] for own in parts], [list(map(int, own[1::2])) for own in parts]
        keys = list(zip(sounds.labels.tolist(), words, numbers, strict=True))
        for one, other in itertools.pairwise(sorted(range(len(keys)), key=keys.__getitem__)):
            if keys[one][0] == keys[other][0]:
                # A counter that starts again, from pass1_005 to pass2_000, is of another recording.
                counted_on[one, other] = counted_on.get((one, other), False) or (
                    words[one] == words[other]
                    and numbers[one] != numbers[other]
                    and all(a <= b for a, b in zip(numbers[one], numbers[other], strict=True))
                )
    pairs = np.array(list(counted_on), int).reshape(-1, 2)
    return pairs, np.array(list(counted_on.values()), bool)


def _own_traits(sounds: Sounds) -> tuple[Float[np.ndarray, "files bins"], np.ndarray]:
    """Each file's lines, at unit length, and its tone, without what most of its class has."""
    lines = sounds.prints["lines"] / np.float32(STEPS_A_DB)
    tones = sounds.prints["tone_hz"].copy()
    for members in pd.Series(sounds.labels).groupby(sounds.labels).indices.values():
        own = np.nan_to_num(tones[members])
        common = np.abs(own - np.median(own)) < MOST_TONE_HZ
        common &= common.mean() > 0.5
        if len(members) >= FEWEST_FOR_TRAITS:
            low, middle = np.quantile(lines[members], [0.15, 0.5], axis=0)
            lines[members] -= np.where(low > 0, middle, 0)
            # Of several tones that a class shares, chance decides which is a file's strongest.
            bins = (own / BIN_HZ - FIRST_BIN).round().clip(min=0).astype(int)
            common |= middle[bins] >= HIGHEST_LINE_DB / 2
        tones[members[common]] = np.nan
    lines -= lines.mean(1, keepdims=True)
    lengths = np.linalg.norm(lines, axis=1, keepdims=True)
    return lines / np.maximum(lengths, FAINTEST_LINES_DB * BINS**0.5), tones


def _runs_on(before: np.ndarray, heads: Float[np.ndarray, "n edge"]) -> Float[np.ndarray, " n"]:
    """How much likelier each head is as the sequel of the print `before` than as a fresh start.

    This is the log of the ratio, for Gaussian noise with the spectrum that `before` ends with.
    """
    covariance = linalg.toeplitz(before["autocorrelation"])
    if not covariance[0, 0] > 0:
        return np.zeros(len(heads))
    factor = np.linalg.cholesky(covariance + 1e-10 * covariance[0, 0] * np.eye(2 * EDGE))
    joined = np.hstack([np.broadcast_to(before["tail"], heads.shape), heads]).T - before["offset"]
    sequel = linalg.solve_triangular(factor, joined, lower=True, check_finite=False)[EDGE:]
    fresh = linalg.solve_triangular(
        factor[:EDGE, :EDGE], joined[EDGE:], lower=True, check_finite=False
    )
    surprises = np.square([fresh, sequel]).mean(1)
    scales = np.log(factor.diagonal())
    odds = EDGE * (surprises[0] - surprises[1]) / 2 + scales[:EDGE].sum() - scales[EDGE:].sum()
    # Silence, a fade or a much louder sound is not of that spectrum, and its odds mean nothing.
    return np.where(((surprises > 0.2) & (surprises < 3)).all(0), odds, 0)


def _seams(prints: np.ndarray, pairs: Pairs) -> Float[np.ndarray, " pairs"]:
    """The log-odds that one file of each pair runs on into the other."""
    before, after = np.vstack([pairs, pairs[:, ::-1]]).T
    odds = np.zeros(len(before))
    by_file = pd.Series(before).groupby(before).indices
    with threadpool_limits(1):  # Sharing such small systems among threads only makes them wait.
        for file, rows in progress("Comparing", by_file.items(), total=len(by_file)):
            odds[rows] = _runs_on(prints[file], prints["head"][after[rows]])
    odds[prints["sample_rate"][before] != prints["sample_rate"][after]] = 0
    forwards, backwards = odds.clip(min=0).reshape(2, -1)
    # A synthetic tone that starts every file at one phase runs on in both directions.
    return np.abs(forwards - backwards)


def _compare_spectra(
    prints: np.ndarray, lines: Float[np.ndarray, "files bins"], pairs: Pairs
) -> tuple[Float[np.ndarray, " pairs"], Bool[np.ndarray, " pairs"]]:
    """The correlation of each pair's lines, as a share of the bar, and whether shapes agree."""
    correlation, shape_db = np.empty((2, len(pairs)))
    for rows in neighbours.in_blocks(len(pairs), "Comparing"):
        one, other = pairs[rows].T
        correlation[rows] = np.vecdot(lines[one], lines[other])
        gaps = prints["shape_db"][one].astype(np.float32) - prints["shape_db"][other]
        shape_db[rows] = np.sqrt(np.square(gaps).mean(1))
    expected = prints["windows"] / (prints["windows"] + NOISE_WINDOWS)
    bar = np.clip(EXPECTED_SHARE * np.sqrt(expected[pairs].prod(1)), *BAR_BOUNDS)
    return correlation / bar, shape_db < MOST_SHAPE_DB


def _pieces(sounds: Sounds, sides: Sides | None) -> np.ndarray:
    lines, tones = _own_traits(sounds)
    pairs, in_sequence = _adjacent(sounds)
    if sides:
        across = (np.isin(pairs, sides[0]) & np.isin(pairs[:, ::-1], sides[1])).any(1)
        pairs, in_sequence = pairs[across], in_sequence[across]
    adjacent = np.ones(len(pairs), bool)
    if not sounds.identified.all():
        others = _candidates(lines, sides)
        pairs = np.vstack([pairs, others])
        adjacent, in_sequence = (np.pad(own, (0, len(others))) for own in (adjacent, in_sequence))

    likeness, same_shape = _compare_spectra(sounds.prints, lines, pairs)
    same_tone = np.ptp(tones[pairs], axis=1) < MOST_TONE_HZ
    identified = sounds.identified[pairs].all(1)
    # Two vessels that were named as different are overruled only by a seam and lines together.
    may_run_on = adjacent & same_shape & (~identified | (likeness > A_LITTLE_ALIKE))
    likeness[identified], same_tone[identified] = 0, False
    seams, tried = np.zeros(len(pairs)), in_sequence | may_run_on | (likeness > A_LITTLE_ALIKE)
    seams[tried] = _seams(sounds.prints, pairs[tried])

    follows = in_sequence & same_shape & (same_tone | (likeness > IN_SEQUENCE))
    follows |= in_sequence & (seams > LIKELY_SEAM) & (likeness > A_LITTLE_ALIKE)
    follows |= may_run_on & (seams > SURE_SEAM)
    by_class = pd.Series(follows[in_sequence]).groupby(sounds.labels[pairs[in_sequence, 0]])
    mostly_pieces = by_class.transform("mean").to_numpy(float) > 0.5
    follows[in_sequence] |= mostly_pieces & (likeness[in_sequence] > AMONG_PIECES)

    runs_on = (seams > LIKELY_SEAM) & (likeness > MORE_ALIKE)
    runs_on |= (seams > CLEAR_SEAM) & same_shape & (likeness > A_LITTLE_ALIKE)
    joined = runs_on | (same_shape & (likeness > 1))
    bonds = np.select([follows, joined], [Bond.FIRM, Bond.CAPPED], Bond.NONE)
    twins = as_twins(pairs, likeness, np.where(follows | runs_on, Kind.PIECE, Kind.SIMILAR), bonds)
    return twins[follows | joined | (same_shape & (likeness > FAINT))]


def find_twins(sounds: Sounds, sides: Sides | None = None) -> np.ndarray:
    """`TWIN` records of the copies and the pieces."""
    return np.concatenate([_copies(sounds, sides), _pieces(sounds, sides)])


def group_pieces(sounds: Sounds, known: np.ndarray = NO_TWINS) -> Grouping:
    """Groups recordings with their copies, their other pieces, and any twins that are `known`."""
    twins = np.concatenate([known, find_twins(sounds)])
    _, classes, sizes = np.unique(sounds.labels, return_inverse=True, return_counts=True)
    largest = np.minimum(LARGEST_SHARE * sizes[classes], LARGEST)
    return Grouping(join(twins, largest), twins, np.empty(0, int))
