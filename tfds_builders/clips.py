"""The builder that every audio dataset extends with its own catalog."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from tfds_builders.catalog import Catalog, Recording, Span
from tfds_builders.inventory import Entry, inspect_all
from tfds_builders.prepared import Prepared
from uatr_jax.config import DataSettings
from uatr_jax.duplicates import soundprints, twins
from uatr_jax.duplicates.search import SoundSearch
from uatr_jax.errors import UatrError
from uatr_jax.io import audio
from uatr_jax.io.headers import chunks, compressed


def inspect_sounds(catalog: Catalog, channel: int | None, skip_unreadable: bool) -> list[Entry]:
    def inspect(path: Path, _: Recording) -> tuple[dict[str, Any], str, list[str]]:
        facts, flags = audio.examine_audio(path, channel, catalog.literal)
        prints = soundprints.of_file(path, facts.sample_rate, channel, catalog.literal)
        return vars(facts), prints, flags

    settings = [channel, catalog.literal, twins.method_of(audio, chunks, compressed, soundprints)]
    return inspect_all(catalog, inspect, audio.AudioFacts, settings, skip_unreadable)


def search_sounds(entries: Sequence[Entry]) -> SoundSearch:
    return SoundSearch(
        [entry.prints for entry in entries],
        names=[entry.recording.source for entry in entries],
        labels=[entry.recording.label for entry in entries],
        identified=[entry.identified for entry in entries],
        digests=[entry.facts.digest for entry in entries],
    )


def _spans(entry: Entry) -> tuple[Span, ...]:
    """A file without times is one span, made too long, so that rounding cuts nothing."""
    return entry.recording.spans or (Span(0, entry.facts.seconds + 1, entry.recording.label),)


class AudioClips(Prepared, skip_registration=True):  # type: ignore[call-arg]
    """Back-to-back clips of each recording. `Deepship(path="...")` takes any `data.*` key."""

    medium = "audio"
    example = "clip"

    @classmethod
    def list_recordings(cls, root: Path, data: DataSettings) -> Catalog:
        """What a subclass provides: the recordings under `root`, with their labels and groups."""
        raise UatrError(f"{cls.__name__} must define list_recordings(cls, root, data).")

    def _list(self, data: DataSettings) -> Catalog:
        return self.list_recordings(self.locate(data), data)

    def __init__(
        self, *, sample_rate: int = 22_050, data_dir: str | Path | None = None, **data: Any
    ) -> None:
        settings = self._settings(data)
        self.sample_rate, self.channel = sample_rate, settings.channel
        self.clip_samples = settings.clip_samples(sample_rate)
        self._take_catalog(settings)
        self.entries = []
        readable = inspect_sounds(self.catalog, self.channel, settings.skip_unreadable)
        for entry in self._group(readable):
            self._check_spans(entry)
            usable = [bool(self._starts(entry, span)) for span in _spans(entry)]
            if not all(usable):
                reason = f"shorter than one {settings.clip_s:g} s clip (data.clip_s)"
                self.catalog.left_out[reason] += [entry.recording.source] * usable.count(False)
            if any(usable):
                self.entries.append(entry)
        self.classes = sorted({label for entry in self.entries for label in entry.recording.labels})
        super().__init__(data_dir)

    def _check_spans(self, entry: Entry) -> None:
        for span in entry.recording.spans:
            if span.start_s >= entry.facts.seconds:
                raise UatrError(
                    f"{entry.recording.source} lasts {entry.facts.seconds:g} s, but is listed "
                    f"from {span.start_s:g} s. Times must be seconds from the file's own start."
                )

    def _starts(self, entry: Entry, span: Span, spare: int = 0) -> range:
        samples = entry.facts.frames * self.sample_rate // entry.facts.sample_rate
        return span.clip_starts(self.sample_rate, self.clip_samples, samples + spare)

    def places(self, entry: Entry) -> list[tuple[int, str]]:
        """The first sample and the label of each clip. The last may prove a sample short."""
        # The resampler rounds a file's length, which may complete one more clip.
        return [
            (start, span.label) for span in _spans(entry) for start in self._starts(entry, span, 1)
        ]

    def _contents(self, group_of: Callable[[Entry], Any]) -> Any:
        described = [
            (entry.recording.source, entry.recording.label, group_of(entry), vars(entry.facts))
            for entry in self.entries
        ]
        timed = [entry.recording.spans for entry in self.entries]
        return [self.sample_rate, self.clip_samples, described] + [timed] * any(timed)

    def _search(self, entries: Sequence[Entry]) -> SoundSearch:
        return search_sounds(entries)

    def _info(self) -> tfds.core.DatasetInfo:
        wave = tfds.features.Tensor(
            shape=(self.clip_samples,), dtype=np.float32, encoding=tfds.features.Encoding.BYTES
        )
        label = tfds.features.ClassLabel(names=self.classes)
        features = {"audio": wave, "label": label, "start_sample": np.int64}
        return self._describe(features, ("audio", "label"))

    def _extent(self) -> tuple[np.ndarray, int]:
        return np.array([len(self.places(entry)) for entry in self.entries]), 4 * self.clip_samples

    def _examples(self, entry: Entry, path: Path) -> Iterator[dict[str, Any]]:
        starts, labels = zip(*self.places(entry), strict=True)
        literal = self.catalog.literal
        with audio.open_sound(path, self.sample_rate, self.channel, literal=literal) as sound:
            clips = audio.windows_at(sound.blocks, self.clip_samples, starts)
            for clip, start, label in zip(clips, starts, labels, strict=False):
                yield {"audio": clip, "label": self.classes.index(label), "start_sample": start}

    def _note(self, example: dict[str, Any]) -> float:
        return round(10 * math.log10(np.square(example["audio"]).mean() + 1e-20), 2)

    def _keep_notes(self, notes: list[list[Any]]) -> None:
        self.info.metadata["levels_db"] = notes

    @property
    def levels_db(self) -> list[list[float]]:
        """The RMS level of each clip of each entry, in dB re full scale, once prepared."""
        return self.info.metadata["levels_db"]
