"""Where clips lie in a recording with selections, and which labels they get."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfds_builders import Recording, Span
from tfds_builders.clip_plan import ClipPlan
from tfds_builders.inventory import Entry
from uatr_jax.config import DataSettings
from uatr_jax.io.audio import AudioFacts

SECONDS = 100


def plan(spans, seconds=SECONDS, rate=8000, window_s=0, **settings):
    recording = Recording("a.wav", "", spans=tuple(Span(*span) for span in spans))
    entry = Entry(recording, AudioFacts(1000, round(1000 * seconds), ""), [], "")
    return ClipPlan([entry], DataSettings(**settings), rate, window_s)


def clips(spans, **settings):
    return [place[:2] for place in plan(spans, **settings).places["a.wav"]]


def spans_of(labels, longest=30):
    tenths = st.tuples(st.integers(0, 10 * SECONDS - 2), st.integers(1, 10 * longest), labels)
    span = tenths.map(lambda one: (one[0] / 10, (one[0] + one[1]) / 10, one[2]))
    return st.lists(span, min_size=1, max_size=12)


def overlap(place, span):
    end_s = place.start_s + (place.length_s or 5)
    return round(min(end_s, span[1]) - max(place.start_s, span[0]), 3)


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_a_span_of_whole_clips_gives_them_all_unless_the_file_ends(tenth_ms, number):
    span = tenth_ms / 10_000, tenth_ms / 10_000 + 5 * number, "tug"
    starts = [start for start, _ in clips([span], seconds=200)]
    assert starts == pytest.approx(span[0] + 5 * np.arange(number), abs=0.00051)
    assert len(clips([span], seconds=span[1] - 0.01)) == max(number - 1, 1)


@given(spans_of(st.sampled_from(["tug", "ferry", "seal", ""])), st.booleans())
def test_a_clip_holds_what_its_label_says_and_background_touches_nothing(spans, backwards):
    places = plan(spans, background="sea").places.get("a.wav", [])
    starts = [place.start_s for place in places]
    assert starts == sorted(set(starts))
    for place in places:
        assert 0 <= place.start_s <= round(SECONDS - (place.length_s or 5), 3)
        heard = {span[2] for span in spans if overlap(place, span) > 0}
        assert not heard if place.label == "sea" else set(place.label.split(";")) <= heard
    reordered = spans[::-1] if backwards else sorted(spans)
    assert plan(reordered, rate=22_050, background="sea").places.get("a.wav", []) == places


@given(st.lists(st.tuples(st.integers(1, 80), st.integers(1, 80), st.booleans()), max_size=6))
def test_selections_apart_are_all_used_and_no_clip_holds_another_class(steps):
    spans, now = [], 0
    for gap, length, is_tug in steps:
        spans.append(((now + gap) / 10, (now + gap + length) / 10, "tug" if is_tug else "ferry"))
        now += gap + length
    planned = plan(spans)
    places = planned.places.get("a.wav", [])
    assert not planned.multi_label
    assert not any(
        overlap(one, span) > 0 for one in places for span in spans if span[2] != one.label
    )
    if not any(place.length_s for place in places):
        for span in spans:
            held = max(overlap(place, span) for place in places)
            assert held == pytest.approx(min(span[1] - span[0], 5))


def test_a_short_selection_lies_anywhere_in_its_clip():
    spans = [(start, start + 1, "seal") for start in range(10, 4000, 20)]
    places = plan(spans, seconds=4000).places["a.wav"]
    leads = [span[0] - place.start_s for span, place in zip(spans, places, strict=True)]
    assert np.histogram(leads, 4, (0, 4))[0] == pytest.approx([50] * 4, abs=15)
    assert not any(place.length_s for place in places)


def test_dense_clicks_share_clips():
    clicks = [(start / 10, start / 10 + 0.01, "click") for start in range(990)]
    assert 20 <= len(clips(clicks)) <= 60


@given(st.lists(st.sampled_from("ab"), min_size=2, max_size=30), st.sampled_from([1, 2.5, 5]))
def test_the_overlapping_events_of_a_scan_have_one_label_and_whole_clips(labels, hop):
    seconds = 5 + hop * (len(labels) - 1) - 0.3  # So the last window is moved back.
    events = []
    for number, label in enumerate(labels):
        start = min(number * hop, seconds - 5)
        first = events.pop()[0] if events and events[-1][2] == label else start
        events.append((first, start + 5, label))
    planned = plan(events, seconds=seconds)
    assert not planned.multi_label
    for place in planned.places["a.wav"]:
        assert not place.length_s
        assert any(overlap(place, event) > 0 for event in events if event[2] == place.label)
    assert not plan(events, seconds=seconds, clip_s=3, window_s=5).multi_label


@pytest.mark.parametrize(
    ("spans", "is_multi_label"),
    [
        ([(0, 30, "tug"), (27, 60, "ferry")], False),
        ([(0, 400, "tug"), (385, 900, "ferry")], False),
        ([(10, 11, "seal"), (10.9, 12, "fish")], False),
        ([(0, 30, "tug"), (20, 60, "ferry")], True),
        ([(0, 30, "tug"), (12, 13, "seal")], True),
        ([(10, 11, "seal"), (10.1, 11.1, "fish")], True),
        ([(0, 30, "tug;ferry")], True),
    ],
)
def test_a_slight_overlap_is_a_boundary_and_any_other_a_mixture(spans, is_multi_label):
    assert plan(spans, seconds=900).multi_label == is_multi_label


def test_mixtures_are_labelled_or_left_out_and_counted():
    spans = [(0, 15, "tug"), (5, 20, "ferry")]
    expected = [(0, "tug"), (5, "ferry;tug"), (10, "ferry;tug"), (15, "ferry")]
    assert clips(spans) == expected
    assert clips(spans, multi_label=False) == expected[::3]
    left_out = plan(spans, multi_label=False).left_out
    assert left_out["clips with several labels (data.multi_label)"] == ["a.wav"] * 2
    assert plan(spans[:1], multi_label=True).multi_label


def test_a_selection_drawn_over_background_takes_its_place():
    spans = [(0, 15, "sea"), (5, 10, "tug")]
    assert clips(spans, seconds=15, background="sea") == [(0, "sea"), (5, "tug"), (10, "sea")]


def test_a_start_without_an_end_is_one_clip():
    spans = [(0, None, "tug"), (2, None, "tug"), (2, None, "ferry"), (98, None, "tug")]
    assert clips(spans) == [(0, "tug"), (2, "ferry;tug"), (95, "tug")]


def test_days_of_background_are_sampled_evenly():
    found = clips([(0, 500, "tug")], seconds=10**6, background="sea")
    starts = [start for start, label in found if label == "sea"]
    assert len(starts) == 300
    assert np.diff(starts) == pytest.approx(10**6 / 300, rel=0.01)
