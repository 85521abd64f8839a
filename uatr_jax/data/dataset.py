"""A dataset: inputs by index, and tables of what is known of them without reading any."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uatr_jax.config.data import Medium
from uatr_jax.data import label_sets
from uatr_jax.duplicates.search import Search
from uatr_jax.duplicates.twins import Bond
from uatr_jax.io import images
from uatr_jax.io.files import fingerprint

Rows = Sequence[int] | np.ndarray

FILE_COLUMNS = ["labels", "given", "group", "identified", "content", "date", "used"]
NAMED_COLUMNS = ["source", "labels", "given", "date"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Labelled examples, in groups that a split keeps whole.

    A config's `data` section makes one from files, and `from_arrays` from arrays.

    Example:
        >>> spectra = np.random.default_rng(0).normal(size=(40, 16))
        >>> data = uatr_jax.Dataset.from_arrays(spectra, ["ferry", "tug"] * 20)
        >>> len(data), data.classes, data.input_shape
        (40, ['ferry', 'tug'], (16,))
    """

    name: str
    classes: list[str]
    examples: pd.DataFrame
    """A row an example: `source` (its file), `start_s`, `label`, `group`, `identified` (whether
    its group is really known) and `content` (equal for identical files). A clip also has
    `level_db`, and a `recording` if selections cross files. A crop's `start_s` is the number of its
    box. A scene also has `width`, `height`, `box_labels`, and in pixels its `boxes` and those
    marked `difficult`."""
    unit: str
    """What a group is, such as "vessel"."""
    fingerprint: str
    """Changes with the inputs, their labels and their groups, and with how they are read."""
    summary: list[str]
    """What was found, and what was left out and why."""
    read: Callable[[Rows], np.ndarray]
    """The inputs of some rows of `examples`, in float32. Threads may share it."""
    medium: Medium = "audio"
    example: str = "clip"
    file: str = "recording"
    """What an example is, and what it comes from."""
    files: pd.DataFrame = dataclasses.field(
        default_factory=lambda: pd.DataFrame(columns=FILE_COLUMNS)
    )
    """A row for each readable file, under its `source`: `labels`, `given` (every group that it was
    said to be in), `group`, `identified`, `content`, `date` (YYYYMMDD or blank), and whether it is
    `used`. A recording also has `sample_rate` and `seconds`. An image has `width`, `height`,
    `boxes` and whether it is `annotated` with them."""
    search: Search = dataclasses.field(default_factory=Search)
    """The copies and pieces among `files`, which it numbers in order."""
    sample_rate: int | None = None
    """Of the waveforms that `read` gives."""
    title: str = ""
    """What reports call it."""
    root: Path = Path()
    """Where the `source` of each file starts."""
    literal: bool = False
    """As `data.literal`."""
    multi_label: bool = False
    """Whether an example may have several classes. Its `label` then reads like `ferry;tug`."""

    @staticmethod
    def from_arrays(
        inputs: Any,
        labels: Any,
        groups: Any = None,
        *,
        sample_rate: int | None = None,
        medium: Medium | None = None,
    ) -> "Dataset":
        """Makes a dataset of waveforms, images or ready features, with one example in each row.

        Every row is checked, and searched for copies, now. The inputs are not copied, so they may
        be a `np.memmap` larger than memory, and must not be changed afterwards.

        Args:
            inputs: a NumPy, JAX or PyTorch array, a data frame, or a list of rows of one shape.
                Waveforms are `[rows, samples]`, images `[rows, height, width]` with any channels
                last, and features have from one to three axes after the first.
            labels: each row's class, as a name or a whole number. For several classes at once,
                give a list of names, `"ferry;tug"`, or a table with a 0 or a 1 for each class.
            groups: each row's vessel, scene or recording, which a split keeps in one set.
                Without them a run cannot verify its split, and gives `leaks` as None.
            sample_rate: in hertz. Giving it says that the rows are waveforms.
            medium: "image" or "features", for maps. By default they are images if their values
                are pixels: unsigned, from 0 to 1, or whole and from 0 to 255.

        Returns:
            What `train_and_evaluate` and `audit_dataset` take as `data`.

        Example:
            >>> clips = np.random.default_rng(0).normal(size=(12, 8000))
            >>> labels, vessels = ["ferry", "tug"] * 6, list("ABCDEF") * 2
            >>> data = uatr_jax.Dataset.from_arrays(clips, labels, vessels, sample_rate=8000)
            >>> data.medium, data.examples["group"].nunique()
            ('audio', 6)
        """
        from uatr_jax.data import arrays  # It extends this class.

        return arrays.from_arrays(inputs, labels, groups, sample_rate, medium)

    def __len__(self) -> int:
        return len(self.examples)

    def __repr__(self) -> str:
        return "\n  ".join([f"Dataset: {self.title or self.name}", *self.summary])

    @functools.cached_property
    def input_shape(self) -> tuple[int, ...]:
        """Of one example."""
        return self.read([0]).shape[1:]

    @property
    def simulated(self) -> bool:
        return self.name == "simulated"

    @property
    def has_boxes(self) -> bool:
        return "boxes" in self.examples

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """Each example's place in `classes`; if `multi_label`, a 0 or a 1 for each class."""
        if self.multi_label:
            return label_sets.as_matrix(self.examples["label"], self.classes).astype(np.int32)
        return pd.Index(self.classes).get_indexer(self.examples["label"]).astype(np.int32)

    @property
    def class_counts(self) -> np.ndarray:
        """`[examples, classes]`: how many targets of each class an example shows."""
        if self.multi_label:
            return self.labels
        named = self.examples["box_labels" if self.has_boxes else "label"].explode().dropna()
        counts = np.zeros((len(self.examples), len(self.classes)), int)
        np.add.at(counts, (named.index, pd.Index(self.classes).get_indexer(named)), 1)
        return counts

    @property
    def used_files(self) -> pd.DataFrame:
        return self.files[self.files["used"].to_numpy(bool)]

    def places_of(self, sources: Collection[str]) -> np.ndarray:
        """The numbers of these files in `files` and in `search`."""
        return np.flatnonzero(self.files.index.isin(sources))

    @functools.cached_property
    def parted(self) -> int:
        """Files with a twin in another group, because joining the two would make it too large."""
        groups, twins = self.files["group"].to_numpy(), self.search.grouping.twins
        bonded = twins[twins["bond"] != Bond.NONE]
        apart = bonded[groups[bonded["one"]] != groups[bonded["other"]]]
        return len(np.union1d(apart["one"], apart["other"]))

    @property
    def contents_fingerprint(self) -> str:
        """Of the files, labels and groups. Unlike `fingerprint`, not of how they were read."""
        return fingerprint(self.used_files[["content", "labels", "group"]].to_numpy().tolist())

    @functools.cached_property
    def given_fingerprint(self) -> str:
        """`fingerprint`, with the groups that were given and not those that the search found."""
        return self.fingerprint_with(self.files["given"].to_dict())

    def fingerprint_with(self, groups: Mapping[str, Any]) -> str:
        """The fingerprint that it would have if each file in use were in these `groups`."""
        raise NotImplementedError

    def read_picture(self, source: str) -> images.Picture:
        """One of `files`, whole and at its own size."""
        return images.read_image(self.root / source, self.literal)

    def files_by_name(self, names: Sequence[Path] | None = None) -> pd.DataFrame:
        """What their names alone tell of files that may be absent; by default, of all published.

        The columns are `source`, `labels`, `given` and `date`.
        """
        return pd.DataFrame(columns=NAMED_COLUMNS)
