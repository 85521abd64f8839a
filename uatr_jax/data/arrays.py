"""A dataset of the rows of an array. Each row is one example, and stands in place of a file."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uatr_jax.config.data import ARRAYS, DataSettings, Medium
from uatr_jax.data import array_arguments, array_scan, summary
from uatr_jax.data.array_scan import Table
from uatr_jax.data.dataset import Dataset, Rows
from uatr_jax.duplicates import exact
from uatr_jax.duplicates.groups import join_groups
from uatr_jax.duplicates.looks import MOST_IMAGES
from uatr_jax.errors import UatrError
from uatr_jax.io import audio, images
from uatr_jax.io.files import fingerprint
from uatr_jax.io.tables import LABEL_SEPARATOR, label_cell, label_names
from uatr_jax.process.console import count

# How many rows are read again, to notice an array that was changed in place.
ROWS_RECHECKED = 64
_KINDS = {"audio": "waveforms", "image": "images", "features": "ready features"}
_REMEDIES = {
    "audio": "Set config.frontend.name to identity, or to a front end for sound such as fbank.",
    "image": "Set config.frontend.name to image or identity.",
    "features": "Set config.frontend.name to identity; or, for waveforms, pass sample_rate=.",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Arrays(Dataset):
    _table: Table
    _reading: Mapping[str, Any]

    def fingerprint_with(self, groups: Mapping[str, Any]) -> str:
        examples = self.examples
        rows = [examples[key].tolist() for key in ("source", "content", "label")]
        grouped = [groups[name] for name in examples["source"].tolist()]
        form = [self._table.array.shape[1:], self._table.sample_rate, dict(self._reading)]
        return fingerprint([form, self.classes, rows, grouped])

    def read_picture(self, source: str) -> images.Picture:
        return self._table.picture(int(source))

    def read_for(self, data: DataSettings, medium: str, reading: Mapping[str, Any]) -> "Arrays":
        """These rows as a front end of `medium` takes them, in the classes that `data` chooses."""
        self._refuse_if_changed()
        table, shape = self._table, self._table.array.shape[1:]
        if reading.get("scenes"):
            raise UatrError("A detector learns from boxes, which arrays lack. Give it data.path.")
        if medium == "image" and self.medium == "features" and images.is_image_shape(shape):
            pictures = _indexed(table, "image", self.files, self.classes)
            return pictures.read_for(data, medium, reading)
        if medium != self.medium and (medium, self.medium) != ("features", "image"):
            raise UatrError(
                f"This config's front end takes {_KINDS[medium]}, but the arrays are "
                f"{_KINDS[self.medium]} of shape {shape}. {_REMEDIES[self.medium]}"
            )
        examples, left_out = self._chosen(data)
        places, read = examples.index.to_numpy(), _reader(table, data, medium, reading)
        cells = dict(zip(examples["source"], examples["label"], strict=True))
        labels = [tuple(label_names(cells.get(source, ""))) for source in self.files.index]
        present = {name for own in labels for name in own}
        classes = dict.fromkeys(map(data.class_of, self.classes))
        return dataclasses.replace(
            self,
            title=data.title or self.title,
            medium=self.medium if medium == self.medium else "features",
            classes=[name for name in classes if name and name in present],
            examples=examples.reset_index(drop=True),
            files=self.files.assign(labels=labels, used=self.files.index.isin(cells)),
            multi_label=data.multi_label is True or _has_several(labels),
            read=lambda rows: read(places[rows]),
            sample_rate=reading.get("sample_rate"),
            _reading=reading,
        )._described(self.medium, left_out)

    def _chosen(self, data: DataSettings) -> tuple[pd.DataFrame, list[str]]:
        """The examples that are to be used, and lines on the others."""
        cells = self.examples["label"]
        labels = cells.map({cell: data.cell_of(cell) or "" for cell in cells.unique()})
        dropped = {"ignored (data.ignore)": labels == ""}
        if data.multi_label is False:
            has_several = labels.str.contains(LABEL_SEPARATOR)
            dropped["several labels (data.multi_label=False)"] = has_several
        if self.medium == "audio" and data.silence_db is not None:
            silent = self.examples["level_db"] <= audio.DIGITAL_SILENCE_DB
            dropped["digital silence (data.silence_db)"] = silent
        lines = [
            f"Left out, {reason}: {count(rows.sum(), 'row')}"
            for reason, rows in dropped.items()
            if rows.any()
        ]
        return self.examples.assign(label=labels)[~np.any(list(dropped.values()), 0)], lines

    def _refuse_if_changed(self) -> None:
        for row in np.linspace(0, len(self.files) - 1, ROWS_RECHECKED).astype(int):
            if exact.digest(self._table.values(row)) != self.files["content"].iloc[row]:
                raise UatrError(
                    f"Row {row} of the inputs has changed since Dataset.from_arrays checked it. "
                    "Call that again."
                )

    def _described(self, medium: Medium, left_out: list[str]) -> "Arrays":
        """With its fingerprint and its summary. `medium` is what the rows were searched as."""

        def amounts(rows: pd.DataFrame) -> str:
            groups = f", {count(rows['group'].nunique(), 'group')}" if self.unit == "group" else ""
            return count(len(rows), "row") + groups

        has_class = dict(zip(self.classes, self.class_counts.T > 0, strict=True))
        rate = f" at {self._table.sample_rate} Hz" if self._table.sample_rate else ""
        lines = [
            f"{len(self.classes)} classes: {amounts(self.examples)}",
            *(f"{label}: {amounts(self.examples[has_class[label]])}" for label in self.classes),
            f"{_KINDS[medium].capitalize()} of shape {self._table.array.shape[1:]}{rate}",
            *summary.of_joined(self),
            *summary.of_capping(self),
            *left_out,
            *summary.of_identical(self),
        ]
        own = self.fingerprint_with(self.files["group"].to_dict())
        return dataclasses.replace(self, fingerprint=own, summary=lines)


def _has_several(labels: Iterable[tuple[str, ...]]) -> bool:
    return any(len(own) > 1 for own in labels)


def _clips(table: Table, sample_rate: int, length: int, rows: Rows) -> np.ndarray:
    """As a file's clips are: at the front end's rate, each less its own mean."""
    assert table.sample_rate
    waves = table.values(rows)
    if sample_rate != table.sample_rate:
        given, waves = waves, np.empty((len(waves), length), np.float32)
        for wave, into in zip(given, waves, strict=True):
            sound = audio.sound_of(wave[:, None], Path(ARRAYS), table.sample_rate, sample_rate)
            # The resampler may round the length the other way.
            into[:] = np.resize(np.concatenate(list(sound.blocks)), length)
    return waves - waves.mean(1, np.float64, keepdims=True).astype(np.float32)


def _crops(table: Table, size: tuple[int, int], keep_aspect: bool, rows: Rows) -> np.ndarray:
    levels = [table.picture(row).levels(size, None, keep_aspect) for row in rows]
    return images.to_unit(np.stack(levels))


def _reader(
    table: Table, data: DataSettings, medium: str, reading: Mapping[str, Any]
) -> Callable[[Rows], np.ndarray]:
    if medium == "audio":
        rate = reading["sample_rate"]
        return functools.partial(_clips, table, rate, data.clip_samples(rate))
    if medium == "image":
        keep_aspect = reading.get("keep_aspect", False)
        return functools.partial(_crops, table, reading["image_size"], keep_aspect)
    return table.values


def _indexed(
    table: Table, medium: Medium | None, files: pd.DataFrame, classes: list[str]
) -> Arrays:
    """Checks and groups the rows. `files` has their `labels`, and the groups that were `given`."""
    digests, levels_db, inferred = array_scan.check(table)
    medium, labels = medium or inferred, list(map(label_cell, files["labels"]))
    given = files["given"].tolist()
    identified = list(map(bool, given))
    if medium == "audio":
        search = array_scan.search_waveforms(table, labels, identified, digests)
        files = files.assign(sample_rate=table.sample_rate)
        files["seconds"] = table.array.shape[1] / files["sample_rate"]
    elif medium == "features":
        search = array_scan.search_features(table)
    elif len(files) <= MOST_IMAGES:
        search = array_scan.search_images(table, labels, digests)
    else:
        raise UatrError(
            f"There are {len(files):,} images; the most is {MOST_IMAGES:,}. With "
            "medium='features' there is no limit, and only exact copies are found."
        )
    names = [own or (f"row {row}",) for row, own in enumerate(given)]
    groups = join_groups(names, digests, search.grouping.groups.tolist())
    files = files.assign(group=groups, identified=identified, content=digests, date="", used=True)
    examples = files[["group", "identified", "content"]].reset_index()
    return Arrays(
        name=ARRAYS,
        title=ARRAYS,
        medium=medium,
        classes=classes,
        examples=examples.assign(start_s=0.0, label=labels, level_db=levels_db),
        files=files,
        search=search,
        read=table.values,
        sample_rate=table.sample_rate,
        unit="group" if any(identified) else "row",
        example="example",
        file="row",
        fingerprint="",
        summary=[],
        multi_label=_has_several(files["labels"]),
        _table=table,
        _reading={},
    )._described(medium, [])


def from_arrays(
    inputs: Any, labels: Any, groups: Any, sample_rate: int | None, medium: Medium | None
) -> Arrays:
    array = array_arguments.as_inputs(inputs)
    array_arguments.check_medium(medium, array.shape[1:], sample_rate)
    if sample_rate is not None or medium == "audio":
        array, sample_rate = array_arguments.as_waveforms(array, sample_rate)
    named, classes = array_arguments.as_labels(labels, len(array))
    files = pd.DataFrame(
        {
            "labels": named,
            "given": array_arguments.as_groups(groups, len(array)),
        },
        pd.Index(map(str, range(len(array))), name="source"),
    )
    return _indexed(Table(array, sample_rate), medium, files, classes)
