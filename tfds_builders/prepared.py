"""What the builders share: finding the data, and writing it once as TFDS shards."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import filelock
import numpy as np
import tensorflow_datasets as tfds

from tfds_builders import archives, memos, shards
from tfds_builders.catalog import Catalog, Recording
from tfds_builders.inventory import Entry, with_groups
from tfds_builders.shards import Example, Shard
from uatr_jax.config import DataSettings
from uatr_jax.config.data import Medium
from uatr_jax.config.registry import validate
from uatr_jax.duplicates.search import Search
from uatr_jax.errors import UatrError, bullets
from uatr_jax.io import files
from uatr_jax.io.tables import label_names
from uatr_jax.process import side_effects
from uatr_jax.process.console import say

NO_LICENCE = "Its makers state no licence. Cite them, and ask them before you pass it on."


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would ask Google Cloud Storage about every dataset that is not yet prepared."""


def datasets_folder(data_dir: str | Path | None) -> Path:
    return Path(data_dir or files.cache_dir("datasets")).expanduser()


def _discard_if_damaged(folder: Path) -> None:
    """Before TFDS reads the folder. The lock waits for a process that is still preparing it."""
    if folder.exists():
        with filelock.FileLock(folder.parent / ".lock"):
            if folder.exists() and memos.damaged_files(folder) != []:
                say(f"The examples cached in {folder} may not be whole, and are prepared again.")
                shutil.rmtree(folder)


class Prepared(tfds.core.dataset_builder.FileReaderBuilder, skip_registration=True):  # type: ignore[call-arg]
    """The examples of each file, in order, as one TFDS split.

    The builder's config is named after the contents, labels and groups of the files, so changed
    files are prepared again and moved ones are not.
    """

    VERSION = tfds.core.Version("1.0.0")
    DESCRIPTION: ClassVar[str] = ""
    CITATION: ClassVar[str | None] = None
    HOMEPAGE: ClassVar[str | None] = None
    TERMS: ClassVar[str | None] = None
    URL: ClassVar[str | None] = None
    """Of an archive of what is public."""
    EXPECTED: ClassVar[str] = ""
    """The layout, and how to come by the files."""

    catalog: Catalog
    entries: list[Entry]
    inspected: list[Entry]
    """Every readable file, in use or not, as `search` numbers them."""
    search: Search
    classes: list[str]
    multi_label: bool = False
    """Whether an example may have several classes, so that its `label` is a list of them."""
    medium: ClassVar[Medium]
    """Also the name of the feature that holds the input."""
    example: str
    """What an example is, such as "clip". Its plural names the split."""

    @classmethod
    def locate(cls, data: DataSettings) -> Path:
        if not data.path and data.download and cls.URL:
            terms = f"{cls.TERMS}\n{cls.CITATION}"
            return archives.download(cls.URL, terms, allowed=data.download is True)
        if not data.path:
            public = ", or --config.data.download=True for what is public" * bool(cls.URL)
            expected = cls.EXPECTED and f"\nExpected {cls.EXPECTED}"
            raise UatrError(
                f"data.name={data.name} needs --config.data.path=FOLDER{public}.{expected}"
            )
        root = Path(data.path).expanduser()
        if not root.exists():
            raise UatrError(f"data.path does not exist: {root.absolute()}")
        return archives.unpack(root) if archives.is_archive(root) else root

    def _settings(self, data: dict[str, Any]) -> DataSettings:
        data.pop("file_format", None)  # `tfds.data_source` asks for the one that we write.
        return validate(DataSettings, {"name": self.name, **data}, "config.data")

    def _list(self, data: DataSettings) -> Catalog:
        raise NotImplementedError

    def _take_catalog(self, data: DataSettings) -> None:
        self.catalog = self._list(data)
        if not isinstance(self.catalog, Catalog):
            raise UatrError(
                f"{type(self).__name__} lists its files as a {type(self.catalog).__name__}. Return "
                'tfds_builders.Catalog(root, "vessel", recordings=[Recording(...), ...]).'
            )
        self.catalog.noun = "recording" if self.medium == "audio" else "image"
        self.catalog.literal = data.literal
        self.catalog.choose_classes(data)
        self.catalog.name_groups(data)

    @classmethod
    def from_names(cls, root: Path, names: Sequence[Path] | None = None) -> list[Recording]:
        """What the names alone tell of files that may be absent; by default, of the whole set."""
        return []

    def __init__(self, data_dir: str | Path | None) -> None:
        if not self.entries:
            reasons = bullets(self.catalog.describe_left_out())
            raise UatrError(f"No {self.catalog.noun} in {self.catalog.root} is usable.{reasons}")
        self.fingerprint = self.fingerprint_with(lambda entry: entry.group)
        data_dir = datasets_folder(data_dir)
        _discard_if_damaged(data_dir / self.name / self.fingerprint / str(self.VERSION))
        super().__init__(
            data_dir=data_dir,
            config=tfds.core.BuilderConfig(name=self.fingerprint),
            file_format="array_record",
        )

    def _create_builder_config(self, builder_config: Any, version: Any) -> Any:
        """TFDS would warn of a config that it did not know at import, as a fingerprint is."""
        return builder_config

    def _contents(self, group_of: Callable[[Entry], Any]) -> Any:
        """All that decides the examples, as JSON can hold it."""
        raise NotImplementedError

    def fingerprint_with(self, group_of: Callable[[Entry], Any]) -> str:
        """The fingerprint that these files would have in other groups."""
        return files.fingerprint(self._contents(group_of) + ["multi-label"] * self.multi_label)

    def _take_classes(self, labels: Iterable[str]) -> None:
        names = {
            label: label_names(label) if self.multi_label else [label] for label in set(labels)
        }
        self.classes = sorted({name for own in names.values() for name in own})
        places = {name: place for place, name in enumerate(self.classes)}
        self._stored_labels = {
            label: [places[name] for name in own] if self.multi_label else places[label]
            for label, own in names.items()
        }

    def _label_feature(self) -> Any:
        label = tfds.features.ClassLabel(names=self.classes)
        return tfds.features.Sequence(label) if self.multi_label else label

    def _search(self, entries: Sequence[Entry]) -> Search:
        raise NotImplementedError

    def _group(self, entries: Sequence[Entry]) -> list[Entry]:
        if not entries:
            return []
        self.search = self._search(entries)
        self.inspected = with_groups(entries, self._originals(entries).tolist())
        return self.inspected

    def _originals(self, entries: Sequence[Entry]) -> np.ndarray:
        """For each file, one that the search for twins joins it to."""
        return self.search.grouping.groups

    @property
    def split(self) -> str:
        return f"{self.example}s"

    def _features(self) -> dict[str, Any]:
        """Those of an example, beside its source and its group."""
        raise NotImplementedError

    def _all_features(self) -> tfds.features.FeaturesDict:
        names = {"source": tfds.features.Text(), "group": tfds.features.Text()}
        return tfds.features.FeaturesDict(self._features() | names)

    def _info(self) -> tfds.core.DatasetInfo:
        features = self._all_features()
        return _LocalInfo(
            builder=self,
            description=self.DESCRIPTION,
            citation=self.CITATION,
            homepage=self.HOMEPAGE,
            license=self.TERMS,
            features=features,
            supervised_keys=(self.medium, "label") if "label" in features else None,
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _extent(self) -> tuple[np.ndarray, int]:
        """About how many examples each entry has, and the bytes in one."""
        raise NotImplementedError

    def _examples(self, entry: Entry, path: Path) -> Iterator[Example]:
        raise NotImplementedError

    def _note(self, example: Example) -> Any:
        """Something to know of an example without reading it."""

    def _keep_notes(self, notes: list[list[Any]]) -> None:
        """Takes the notes on each entry's examples."""

    def download_and_prepare(self, **options: Any) -> None:
        """Prepares the examples unless they are cached. Several processes may ask at once."""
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
            with side_effects.undone():  # TFDS draws from Python's global random state.
                super().download_and_prepare(**options)
            if memos.damaged_files(folder) != []:
                memos.note_sizes(folder)

    def _log_download_bytes(self) -> None:
        """Nothing is downloaded at this point, so TFDS's announcement would mislead."""

    _log_download_done = _log_download_bytes

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        """TFDS's own writer is serial, and holds a gigabyte or more."""
        written = self._shards_in(Path(self.data_dir))
        self._keep_notes([notes for shard in written for notes in shard.notes])
        template = self._get_filename_template(self.split)
        split = tfds.core.SplitInfo(
            name=self.split,
            shard_lengths=[sum(map(len, shard.notes)) for shard in written],
            num_bytes=sum(shard.path.stat().st_size for shard in written),
            filename_template=template,
        )
        for shard, path in zip(written, template.sharded_filepaths(len(written)), strict=True):
            shard.path.rename(path)
        self.info.set_splits(tfds.core.SplitDict([split]))

    def _shards_in(self, folder: Path) -> list[Shard]:
        """The shards of all the entries, in order, somewhere on the disk that holds `folder`."""
        root = Path(self.data_dir_root)
        needed, free = self._bytes_needed(), shutil.disk_usage(root).free
        if needed > free:
            raise UatrError(
                f"The {self.split} take {needed / 1e9:.1f} GB and {root} has "
                f"{free / 1e9:.1f} GB free. Set UATR_JAX_CACHE to a folder on a larger disk."
            )
        return self._write(folder, root, lambda entry: self._examples(entry, self._path_of(entry)))

    def _path_of(self, entry: Entry) -> Path:
        return self.catalog.root / entry.recording.source

    def _bytes_needed(self) -> int:
        counts, example_bytes = self._extent()
        return int(counts.sum()) * example_bytes

    def _write(self, folder: Path, root: Path, read: shards.Reader) -> list[Shard]:
        """Writes into `folder`, which lies below `root`, what `read` gives for each entry."""

        def read_unchanged(entry: Entry) -> Iterator[Example]:
            yield from read(entry)
            if files.stamp(path := self._path_of(entry)) != entry.stamp:
                raise UatrError(f"{path} changed while it was being read. Run the command again.")

        say(f"Preparing {self._bytes_needed() / 1e9:.2f} GB of {self.split} in {root}")
        counts, _ = self._extent()
        writer = shards.Writer(self._all_features(), self._note)
        return writer.write_all(folder, self.entries, counts, read_unchanged, self.example)
