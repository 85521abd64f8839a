"""Which clips a set of recordings gives, worked out from their lengths and labels alone."""

import collections
import functools
from collections.abc import Callable, Sequence

import numpy as np

from tfds_builders import lengths, windows
from tfds_builders.inventory import Entry
from tfds_builders.windows import Place
from uatr_jax.config import DataSettings
from uatr_jax.config.data import SHORTEST_CLIP_S
from uatr_jax.io.audio import samples_in
from uatr_jax.process.console import count

# Of the shorter selection. An overlap below it is a boundary, unless others are plainly meant.
LOOSE_BOUNDARY = 0.05
# Up to this many clips of background are always taken, however little is selected.
FEWEST_OF_BACKGROUND = 200

Places = dict[str, list[Place]]


class ClipPlan:
    """The clips of some readable recordings.

    Attributes:
        places: the clips of each recording that has any, in order, under its source.
        multi_label: whether the clips are those of a multi-label dataset.
        left_out: the source of each clip that is not used, under the reason.
        notes: what the user should know of how the clips were chosen.
    """

    def __init__(
        self, entries: Sequence[Entry], data: DataSettings, sample_rate: int, window_s: float = 0
    ) -> None:
        """`window_s` is that of a scan whose events are among the selections, if it is known."""
        self._entries, self._data, self._rate = entries, data, sample_rate
        self._background = data.cell_of(data.background) or ""
        self.left_out = collections.defaultdict[str, list[str]](list)
        self.notes: list[str] = []
        self.places: Places = self._labelled(window_s)
        self._drop_unusable()
        self.multi_label = data.multi_label is True or self._has_mixtures(self.places)
        if self._background:
            self._add_background()
        self.places = {source: own for source, own in self.places.items() if own}
        self._equalise_lengths()

    @functools.cached_property
    def particulars(self) -> Places:
        """The clips of the files that are not simply cut from end to end."""
        timed = {one.recording.source for one in self._entries if one.recording.is_timed}
        return {
            source: own
            for source, own in self.places.items()
            if source in timed or any(place.length_s for place in own)
        }

    def _is_mixture(self, place: Place) -> bool:
        return len(self._data.names_in(place.label)) > 1

    def _has_mixtures(self, places: Places) -> bool:
        return any(self._is_mixture(place) for own in places.values() for place in own)

    def _of_whole_file(self, entry: Entry) -> list[Place]:
        label, clip = entry.recording.label, self._data.clip_samples(self._rate)
        if entry.facts.frames * self._rate < clip * entry.facts.sample_rate:
            return [Place(0.0, label, entry.facts.seconds)]
        starts = range(0, samples_in(entry.facts.seconds, self._rate) - clip + 1, clip)
        return [Place(start / self._rate, label) for start in starts]

    def _with_slack(self, slack: windows.Slack) -> Places:
        def of(entry: Entry) -> list[Place]:
            one, seconds, clip_s = entry.recording, entry.facts.seconds, self._data.clip_s
            if not one.is_timed:
                return self._of_whole_file(entry)
            return windows.selected(one.spans, seconds, clip_s, slack, one.source, self._background)

        return {entry.recording.source: of(entry) for entry in self._entries}

    def _labelled(self, window_s: float) -> Places:
        """An overlap that is too short to hold a clip is a boundary, as are a scan's."""
        clip = round(1000 * self._data.clip_s)

        def tight(shorter: int) -> float:
            return clip if shorter >= clip else shorter / 2

        def loose(shorter: int) -> float:
            return max(tight(shorter), LOOSE_BOUNDARY * shorter, 1000 * window_s)

        places = self._with_slack(tight)
        if self._data.multi_label == "auto" and self._has_mixtures(places):
            separate = self._with_slack(loose)
            if not self._has_mixtures(separate):
                self.notes.append(
                    "Selections of different classes overlap only at their ends, which are taken "
                    "for boundaries. data.multi_label=True gives those clips both labels"
                )
                return separate
        return places

    def _drop(self, reason: str, is_unusable: Callable[[Place], bool]) -> None:
        for source, own in self.places.items():
            if dropped := sum(map(is_unusable, own)):
                self.places[source] = [place for place in own if not is_unusable(place)]
                self.left_out[reason] += [source] * dropped

    def _drop_unusable(self) -> None:
        data = self._data
        if data.multi_label is False:
            self._drop("clips with several labels (data.multi_label)", self._is_mixture)
        if data.literal or not data.repeat_short:
            reason = f"shorter than one {data.clip_s:g} s clip (data.clip_s)"
            self._drop(reason, lambda place: place.length_s is not None)
        self._drop(
            f"shorter than {SHORTEST_CLIP_S:g} s",
            lambda place: place.length_s is not None and place.length_s < SHORTEST_CLIP_S,
        )

    def _add_background(self) -> None:
        """Takes clips at even steps through all the time that has no selection."""
        gaps = [
            (one.recording.source, gap)
            for one in self._entries
            if one.recording.is_timed
            for gap in windows.unselected(one.recording.spans, one.facts.seconds, self._data.clip_s)
        ]
        firsts = np.cumsum([0, *(len(gap) for _, gap in gaps)])
        available, labelled = int(firsts[-1]), sum(map(len, self.places.values()))
        wanted = max(self._data.background_ratio * labelled, FEWEST_OF_BACKGROUND)
        taken = int(min(wanted, available))
        numbers = (2 * np.arange(taken) + 1) * available // (2 * max(taken, 1))
        for number, at in zip(numbers, np.searchsorted(firsts, numbers, "right") - 1, strict=True):
            source, gap = gaps[at]
            self.places[source].append(Place(gap[number - firsts[at]] / 1000, self._background))
        self.places = {source: windows.in_order(own) for source, own in self.places.items()}
        if not available:
            self.notes.append(
                "data.background adds nothing: no annotated recording has a whole clip's time "
                "without a selection"
            )
        elif taken < available:
            self.notes.append(
                f"Background: {taken:,} of the {available:,} clips without a selection are used, "
                "evenly spaced (data.background_ratio)"
            )

    def _repeated(self) -> int:
        return sum(bool(place.length_s) for own in self.places.values() for place in own)

    def _equalise_lengths(self) -> None:
        if not (short := self._repeated()):
            return
        self.places = lengths.equalised(self.places, self._data.clip_s, self.multi_label)
        repeated, clips = self._repeated(), sum(map(len, self.places.values()))
        note = f"Shorter than a clip, so repeated to fill one: {short:,} of {clips:,} clips"
        if repeated > short:
            note += (
                ". So that length says nothing of the class, the other classes have the same share "
                f"cut to those lengths and repeated ({count(repeated - short, 'more clip')})"
            )
        if 2 * repeated > clips:
            note += ". A lower data.clip_s would suit these data better"
        self.notes.append(note)
