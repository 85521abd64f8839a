"""The builder that every audio dataset extends with its own catalog."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from tfds_builders import drafts, shards
from tfds_builders.catalog import Catalog
from tfds_builders.clip_plan import ClipPlan
from tfds_builders.inventory import Entry, with_groups
from tfds_builders.prepared import Prepared, datasets_folder
from tfds_builders.shards import Example, Shard
from tfds_builders.sounds import SoundInventory, search_sounds
from tfds_builders.windows import Place
from uatr_jax.config import DataSettings
from uatr_jax.duplicates.search import SoundSearch
from uatr_jax.errors import FileError, UatrError
from uatr_jax.io import audio


class AudioClips(Prepared, skip_registration=True):  # type: ignore[call-arg]
    """A TFDS builder that cuts recordings into clips. A subclass lists the recordings.

    Args:
        sample_rate: in hertz, of the clips.
        data_dir: where they are stored; by default, in the cache.
        **data: any of a config's `data.*` keys, such as `path` and `clip_s`.

    Example:
        >>> from tfds_builders import AudioClips, Catalog, Recording
        >>> class ByFolder(AudioClips):
        ...     @classmethod
        ...     def list_recordings(cls, root, data):
        ...         names = [path.relative_to(root) for path in sorted(root.rglob("a.wav"))]
        ...         found = [Recording(name, name.parts[0], name.parent) for name in names]
        ...         return Catalog(root, "vessel", recordings=found)
        >>> builder = ByFolder(path=recordings, clip_s=0.5, sample_rate=8000)
        >>> builder.download_and_prepare()
        >>> builder.classes, builder.as_data_source("clips")[0]["audio"].shape
        (['high', 'low'], (4000,))
    """

    medium = "audio"
    example = "clip"

    @classmethod
    def list_recordings(cls, root: Path, data: DataSettings) -> Catalog:
        """What a subclass provides.

        Args:
            root: `data.path`, unpacked if it is an archive.
            data: the config's `data` section. Classes are renamed and ignored afterwards.

        Returns:
            The recordings under `root`, with their labels and groups.
        """
        raise UatrError(f"{cls.__name__} must define list_recordings(cls, root, data).")

    def _list(self, data: DataSettings) -> Catalog:
        return self.list_recordings(self.locate(data), data)

    def __init__(
        self, *, sample_rate: int = 22_050, data_dir: str | Path | None = None, **data: Any
    ) -> None:
        settings = self._data = self._settings(data)
        self.sample_rate, self.channel = sample_rate, settings.channel
        self.clip_samples = settings.clip_samples(sample_rate)
        self._take_catalog(settings)
        self._draft = drafts.Draft(datasets_folder(data_dir))
        try:
            self._take_entries(settings)
            super().__init__(data_dir)
        except BaseException:
            self._draft.close()
            raise

    def _take_entries(self, settings: DataSettings) -> None:
        inventory = SoundInventory(self.catalog, self.channel)
        self._write_draft(inventory, settings.skip_unreadable)
        readable = self._group(inventory.entries(settings.skip_unreadable))
        for entry in readable:
            self._check_spans(entry)
        self._use(readable)
        for reason, sources in self._plan.left_out.items():
            self.catalog.left_out[reason] += sources
        self.catalog.notes += self._plan.notes

    def _use(self, entries: Sequence[Entry]) -> None:
        """Takes those that give a clip."""
        plan = ClipPlan(entries, self._data, self.sample_rate, self.catalog.scan_window_s)
        self._plan, self.multi_label = plan, plan.multi_label
        self.entries = [entry for entry in entries if entry.recording.source in plan.places]
        self._take_classes(place.label for own in plan.places.values() for place in own)

    def _choices(self, entries: Sequence[Entry]) -> dict[str, Any]:
        """For each file, all that decides its examples but its sound and its group."""
        return {
            entry.recording.source: (
                entry.stamp,
                self.places(entry),
                self.classes,
                self.multi_label,
            )
            for entry in entries
        }

    def _write_draft(self, inventory: SoundInventory, skip_unreadable: bool) -> None:
        """Cuts new files into clips during their inspection, so that each is decoded only once.

        It goes by their headers and their given groups, which the inspection may overrule.
        """
        recordings, root = self.catalog.recordings, self._draft.root
        listed_twice = len({one.source for one in recordings}) < len(recordings)
        if listed_twice or any(map(inventory.knows, recordings)):
            return
        declared = inventory.declared()
        if len(declared) < len(recordings) and not skip_unreadable:
            return
        self._use(with_groups(declared))
        # Files that were only moved or touched have the outline of a dataset that is prepared.
        self._outline = f".{self.fingerprint_with(lambda entry: entry.group)}.outline"
        if not self.entries or any(root.glob(f"{self.name}/*/{self._outline}")):
            return

        def inspect_and_cut(entry: Entry) -> Iterator[Example]:
            # A faulty file stays unknown to the inventory, which tries it again and reports it.
            with contextlib.suppress(FileError), inventory.inspecting(entry) as blocks:
                yield from self._cut(entry, blocks)

        if self._draft.claim(self._bytes_needed()):
            written = self._write(self._draft.folder, root, inspect_and_cut)
            whole = [entry for entry in self.entries if inventory.knows(entry.recording)]
            self._draft.keep(written, self._choices(whole))

    def _shards_in(self, folder: Path) -> list[Shard]:
        if not self._draft.covers(self._choices(self.entries)):
            self._draft.close()
            return super()._shards_in(folder)
        (folder.parent / self._outline).touch()
        return self._draft.corrected(self.entries, shards.Writer(self._all_features(), self._note))

    def download_and_prepare(self, **options: Any) -> None:
        with contextlib.closing(self._draft):
            super().download_and_prepare(**options)

    def _check_spans(self, entry: Entry) -> None:
        for span in entry.recording.spans:
            spare_s = 0.001 if span.end_s == span.start_s else 0  # A point may mark the very end.
            if span.start_s >= entry.facts.seconds + spare_s:
                raise UatrError(
                    f"{entry.recording.source} lasts {entry.facts.seconds:g} s, but is listed "
                    f"from {span.start_s:g} s. Times must be seconds from the file's own start. "
                    "A Raven table that spans files needs Begin File and File Offset."
                )

    def places(self, entry: Entry) -> list[Place]:
        """The clips of one of `entries`, in order."""
        return self._plan.places[entry.recording.source]

    def _contents(self, group_of: Callable[[Entry], Any]) -> Any:
        described = [
            (entry.recording.source, entry.recording.label, group_of(entry), vars(entry.facts))
            for entry in self.entries
        ]
        chosen = self._plan.particulars
        return [self.sample_rate, self.clip_samples, described] + [chosen] * bool(chosen)

    def _search(self, entries: Sequence[Entry]) -> SoundSearch:
        return search_sounds(entries)

    def _features(self) -> dict[str, Any]:
        wave = tfds.features.Tensor(
            shape=(self.clip_samples,), dtype=np.float32, encoding=tfds.features.Encoding.BYTES
        )
        return {"audio": wave, "label": self._label_feature(), "start_sample": np.int64}

    def _extent(self) -> tuple[np.ndarray, int]:
        return np.array([len(self.places(entry)) for entry in self.entries]), 4 * self.clip_samples

    def _examples(self, entry: Entry, path: Path) -> Iterator[Example]:
        rate, literal = entry.facts.sample_rate, self.catalog.literal
        with audio.open_sound(path, rate, self.channel, literal=literal) as sound:
            yield from self._cut(entry, sound.blocks)

    def _cut(self, entry: Entry, blocks: Iterator[audio.Samples]) -> Iterator[Example]:
        """`blocks` are at the file's own rate."""
        places, rate = self.places(entry), self.sample_rate
        starts = [round(place.start_s * rate) for place in places]
        lengths = [
            audio.samples_in(place.length_s, rate) if place.length_s else self.clip_samples
            for place in places
        ]
        file_rate, clip = entry.facts.sample_rate, self.clip_samples
        if entry.recording.is_timed:
            sound, firsts = audio.resampled_near(blocks, file_rate, rate, starts, clip)
        else:
            sound, firsts = audio.resampled(blocks, file_rate, rate), starts
        clips = audio.filled_windows_at(sound, clip, firsts, lengths)
        for wave, start, place in zip(clips, starts, places, strict=False):
            yield {"audio": wave, "label": self._stored_labels[place.label], "start_sample": start}

    def _note(self, example: Example) -> float:
        return round(10 * math.log10(np.square(example["audio"]).mean() + 1e-20), 2)

    def _keep_notes(self, notes: list[list[Any]]) -> None:
        self.info.metadata["levels_db"] = notes

    @property
    def levels_db(self) -> list[list[float]]:
        """The RMS level of each clip of each entry, in dB re full scale, once prepared."""
        return self.info.metadata["levels_db"]
