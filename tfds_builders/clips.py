"""The builder that every audio dataset extends with its own catalog."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from tfds_builders.catalog import Catalog
from tfds_builders.inventory import Entry, inspect_all, with_groups
from tfds_builders.prepared import Prepared
from uatr_jax import media
from uatr_jax.config import DataSettings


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
        for entry in self._take_inventory(settings.skip_unreadable):
            if entry.facts.frames * sample_rate >= self.clip_samples * entry.facts.sample_rate:
                self.entries.append(entry)
            else:
                reason = f"shorter than one {settings.clip_s:g} s clip (data.clip_s)"
                self.catalog.left_out[reason].append(entry.recording.source)
        self.classes = sorted({entry.recording.label for entry in self.entries})
        contents = [
            (entry.recording.source, entry.recording.label, entry.group, vars(entry.facts))
            for entry in self.entries
        ]
        super().__init__([sample_rate, self.clip_samples, contents], data_dir)

    def _take_inventory(self, skip_unreadable: bool) -> list[Entry]:
        entries = inspect_all(
            self.catalog,
            lambda path, _: vars(media.inspect_audio(path, self.channel)),
            media.AudioFacts,
            self.channel,
            skip_unreadable,
        )
        return with_groups(entries)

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
