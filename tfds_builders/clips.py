"""The builder that every audio dataset extends with its own catalog."""

import logging
import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import filelock
import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter

from tfds_builders.catalog import Catalog
from tfds_builders.inventory import Entry, stamp, take_inventory
from uatr_jax import files, media
from uatr_jax.config import DataSettings
from uatr_jax.console import progress, say
from uatr_jax.errors import UatrError, bullets
from uatr_jax.registry import validate
from uatr_jax.threads import map_ahead

SPLIT = "clips"
# Enough to keep every core busy, and few enough to hold open at once.
MOST_SHARDS = 64

# TFDS warns about every config that it did not know at import, and ours are fingerprints.
logging.getLogger("absl").setLevel(logging.ERROR)


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would ask Google Cloud Storage about every dataset that is not yet prepared."""


class AudioClips(tfds.core.dataset_builder.FileReaderBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Back-to-back clips of each recording, in order, as one TFDS split named `clips`.

    `Deepship(path="...")` takes any `data.*` key. The builder's config is named after the sound,
    labels and groups of the files, so changed files are prepared again and moved ones are not.
    """

    VERSION = tfds.core.Version("1.0.0")
    DESCRIPTION: ClassVar[str]
    CITATION: ClassVar[str | None] = None

    @classmethod
    def list_recordings(cls, root: Path, data: DataSettings) -> Catalog:
        raise NotImplementedError

    @classmethod
    def locate(cls, data: DataSettings) -> Path:
        if not data.path:
            raise UatrError(f"data.name={cls.name} needs --config.data.path=FOLDER.")
        root = Path(data.path).expanduser()
        if not root.exists():
            raise UatrError(f"data.path does not exist: {root.absolute()}")
        return root

    def __init__(
        self, *, sample_rate: int = 22_050, data_dir: str | Path | None = None, **data: Any
    ) -> None:
        settings = validate(DataSettings, {"name": self.name, **data}, "data")
        self.sample_rate, self.channel = sample_rate, settings.channel
        self.clip_samples = settings.clip_samples(sample_rate)
        self.catalog = self.list_recordings(self.locate(settings), settings)
        self.entries = []
        for entry in take_inventory(self.catalog, self.channel, settings.skip_unreadable):
            if entry.facts.frames * sample_rate >= self.clip_samples * entry.facts.sample_rate:
                self.entries.append(entry)
            else:
                reason = f"shorter than one {settings.clip_s:g} s clip (data.clip_s)"
                self.catalog.left_out[reason].append(entry.recording.source)
        if not self.entries:
            reasons = bullets(self.catalog.describe_left_out())
            raise UatrError(f"No recording in {self.catalog.root} is usable.{reasons}")
        self.classes = sorted({entry.recording.label for entry in self.entries})
        contents = [
            (entry.recording.source, entry.recording.label, entry.group, vars(entry.facts))
            for entry in self.entries
        ]
        self.fingerprint = files.fingerprint([sample_rate, self.clip_samples, contents])
        super().__init__(
            data_dir=data_dir or files.cache_dir("datasets"),
            config=tfds.core.BuilderConfig(name=self.fingerprint),
            file_format="array_record",
        )

    def _info(self) -> tfds.core.DatasetInfo:
        audio = tfds.features.Tensor(
            shape=(self.clip_samples,), dtype=np.float32, encoding=tfds.features.Encoding.BYTES
        )
        features = {
            "audio": audio,
            "label": tfds.features.ClassLabel(names=self.classes),
            "source": tfds.features.Text(),
            "group": tfds.features.Text(),
            "start_sample": np.int64,
        }
        return _LocalInfo(
            builder=self,
            description=self.DESCRIPTION,
            citation=self.CITATION,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("audio", "label"),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    @property
    def levels_db(self) -> list[list[float]]:
        """The RMS level of each clip of each entry, in dB re full scale, once prepared."""
        return self.info.metadata["levels_db"]

    def download_and_prepare(self, **options: Any) -> None:
        """Prepares the clips unless they are cached. Several processes may ask at once."""
        folder = Path(self.data_dir)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.parent / ".lock"):
            for abandoned in folder.parent.glob("incomplete.*"):
                shutil.rmtree(abandoned)
            if folder.exists() and not self.info.splits:  # Another process has just made it.
                self.info.read_from_directory(self.data_dir)
            options.setdefault(
                "download_config", tfds.download.DownloadConfig(try_download_gcs=False)
            )
            super().download_and_prepare(**options)

    def _log_download_bytes(self) -> None:
        """Nothing is downloaded, so TFDS's announcement would mislead."""

    _log_download_done = _log_download_bytes

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        """Writes shards in parallel. TFDS's own writer is serial, and holds a gigabyte or more."""
        seconds = np.array([entry.facts.seconds for entry in self.entries])
        self._check_disk(4 * self.sample_rate * seconds.sum())
        place = ((seconds.cumsum() - seconds) / seconds.sum() * MOST_SHARDS).astype(int)
        shards = [[self.entries[i] for i in np.flatnonzero(place == at)] for at in np.unique(place)]
        template = self._get_filename_template(SPLIT)
        paths = template.sharded_filepaths(len(shards))
        clips = int((seconds * self.sample_rate // self.clip_samples).sum())
        with progress("Preparing", total=clips, unit="clip") as bar:
            jobs = zip(paths, shards, strict=True)
            written = list(map_ahead(lambda job: self._write_shard(*job, bar), jobs))
        self.info.metadata["levels_db"] = [levels for shard in written for levels in shard]
        split = tfds.core.SplitInfo(
            name=SPLIT,
            shard_lengths=[sum(map(len, shard)) for shard in written],
            num_bytes=sum(path.stat().length for path in paths),
            filename_template=template,
        )
        self.info.set_splits(tfds.core.SplitDict([split]))

    def _check_disk(self, needed: float) -> None:
        if needed > (free := shutil.disk_usage(self.data_dir).free):
            raise UatrError(
                f"The clips take {needed / 1e9:.1f} GB and {self.data_dir_root} has "
                f"{free / 1e9:.1f} GB free. Set UATR_JAX_CACHE to a folder on a larger disk."
            )
        say(f"Preparing {needed / 1e9:.2f} GB of clips in {self.data_dir_root}")

    def _write_shard(self, path: Path, entries: Sequence[Entry], bar: Any) -> list[list[float]]:
        # Noise in float32 barely compresses, and trying takes longer than resampling it.
        writer = ArrayRecordWriter(os.fspath(path), "group_size:1,uncompressed,max_parallelism:1")
        try:
            return [self._write_recording(writer, entry, bar) for entry in entries]
        finally:
            writer.close()

    def _write_recording(self, writer: Any, entry: Entry, bar: Any) -> list[float]:
        path = self.catalog.root / entry.recording.source
        levels: list[float] = []
        for clip in media.read_clips(path, self.sample_rate, self.clip_samples, self.channel):
            example = {
                "audio": clip,
                "label": self.classes.index(entry.recording.label),
                "source": entry.recording.source,
                "group": entry.group,
                "start_sample": len(levels) * self.clip_samples,
            }
            writer.write(self.info.features.serialize_example(example))
            levels.append(round(10 * math.log10(np.square(clip).mean() + 1e-20), 2))
            bar.update()
        if stamp(path) != entry.stamp:
            raise UatrError(f"{path} changed while it was being read. Run the command again.")
        return levels
