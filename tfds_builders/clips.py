"""The builder that every audio dataset extends with its own catalog."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from tfds_builders import neighbours, pieces, soundprints, twins
from tfds_builders.catalog import Catalog, Recording
from tfds_builders.inventory import Entry, inspect_all
from tfds_builders.prepared import Prepared
from uatr_jax import media
from uatr_jax.config import DataSettings


def sounds_of(entries: Sequence[Entry]) -> pieces.Sounds:
    prints, landmarks = soundprints.decode([entry.prints for entry in entries])
    return pieces.Sounds(
        prints,
        landmarks,
        names=np.array([entry.recording.source for entry in entries], str),
        labels=np.array([entry.recording.label for entry in entries], str),
        identified=np.array([entry.identified for entry in entries], bool),
    )


class AudioClips(Prepared, skip_registration=True):  # type: ignore[call-arg]
    """Back-to-back clips of each recording. `Deepship(path="...")` takes any `data.*` key."""

    example = "clip"

    @classmethod
    def list_recordings(cls, root: Path, data: DataSettings) -> Catalog:
        raise NotImplementedError

    def __init__(
        self, *, sample_rate: int = 22_050, data_dir: str | Path | None = None, **data: Any
    ) -> None:
        settings = self._settings(data)
        self.sample_rate, self.channel = sample_rate, settings.channel
        self.clip_samples = settings.clip_samples(sample_rate)
        self.catalog = self.list_recordings(self.locate(settings), settings)
        self.catalog.rename(settings.rename)
        self.entries = []
        for entry in self._group(self._take_inventory(settings.skip_unreadable)):
            if entry.facts.frames * sample_rate >= self.clip_samples * entry.facts.sample_rate:
                self.entries.append(entry)
            else:
                reason = f"shorter than one {settings.clip_s:g} s clip (data.clip_s)"
                self.catalog.left_out[reason].append(entry.recording.source)
        self.classes = sorted({entry.recording.label for entry in self.entries})
        super().__init__(data_dir)

    def _contents(self, group_of: Callable[[Entry], Any]) -> Any:
        described = [
            (entry.recording.source, entry.recording.label, group_of(entry), vars(entry.facts))
            for entry in self.entries
        ]
        return [self.sample_rate, self.clip_samples, described]

    def _take_inventory(self, skip_unreadable: bool) -> list[Entry]:
        def inspect(path: Path, _: Recording) -> tuple[dict[str, Any], str]:
            facts = media.inspect_audio(path, self.channel)
            return vars(facts), soundprints.of_file(path, facts.sample_rate, self.channel)

        settings = [self.channel, twins.method_of(soundprints)]
        return inspect_all(self.catalog, inspect, media.AudioFacts, settings, skip_unreadable)

    def _search(self, entries: Sequence[Entry]) -> twins.Grouping:
        described = [
            (entry.recording.source, entry.recording.label, entry.identified, entry.facts.digest)
            for entry in entries
        ]
        method = twins.method_of(neighbours, pieces, soundprints, twins)
        return twins.cached([method, described], lambda: pieces.group_pieces(sounds_of(entries)))

    def _search_across(self, sides: list[np.ndarray]) -> list[np.ndarray]:
        if all(entry.identified for entry in self.inspected):
            return []  # Their twins share sound, and so are all in one group.
        return [pieces.find_twins(sounds_of(self.inspected), sides)]

    def _info(self) -> tfds.core.DatasetInfo:
        audio = tfds.features.Tensor(
            shape=(self.clip_samples,), dtype=np.float32, encoding=tfds.features.Encoding.BYTES
        )
        label = tfds.features.ClassLabel(names=self.classes)
        features = {"audio": audio, "label": label, "start_sample": np.int64}
        return self._describe(features, ("audio", "label"))

    def _extent(self) -> tuple[np.ndarray, int]:
        seconds = np.array([entry.facts.seconds for entry in self.entries])
        return np.maximum(seconds * self.sample_rate // self.clip_samples, 1), 4 * self.clip_samples

    def _examples(self, entry: Entry, path: Path) -> Iterator[dict[str, Any]]:
        label = self.classes.index(entry.recording.label)
        clips = media.read_clips(path, self.sample_rate, self.clip_samples, self.channel)
        for number, clip in enumerate(clips):
            yield {"audio": clip, "label": label, "start_sample": number * self.clip_samples}

    def _note(self, example: dict[str, Any]) -> float:
        return round(10 * math.log10(np.square(example["audio"]).mean() + 1e-20), 2)

    def _keep_notes(self, notes: list[list[Any]]) -> None:
        self.info.metadata["levels_db"] = notes

    @property
    def levels_db(self) -> list[list[float]]:
        """The RMS level of each clip of each entry, in dB re full scale, once prepared."""
        return self.info.metadata["levels_db"]
