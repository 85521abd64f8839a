"""A dataset from a TFDS builder. No other module of `uatr_jax` imports `tfds_builders`."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tfds_builders
from tfds_builders import AudioClips, Catalog, ImageSet, Recording, generated
from tfds_builders.inventory import Entry
from tfds_builders.prepared import Prepared
from tfds_builders.sounds import SoundInventory, search_sounds
from uatr_jax.config import DataSettings
from uatr_jax.data import summary
from uatr_jax.data.dataset import NAMED_COLUMNS, Dataset, Rows
from uatr_jax.data.seen import Seen
from uatr_jax.duplicates.groups import join_groups
from uatr_jax.errors import UatrError, bullets, unknown_choice
from uatr_jax.io import images
from uatr_jax.io.audio import DIGITAL_SILENCE_DB, CheckedRecording
from uatr_jax.io.tables import label_names
from uatr_jax.process import side_effects
from uatr_jax.process.threads import map_ahead

SHIPPED: dict[str, Mapping[str, type[Prepared]]] = {
    "audio": tfds_builders.AUDIO,
    "image": tfds_builders.IMAGES,
}
_REMEDIES = {
    "audio": "images need --config.frontend.name=image, or configs/sonar_mobilevit.py",
    "image": "recordings need a config such as configs/bahtnet.py",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Built(Dataset):
    _builder: Prepared

    def fingerprint_with(self, groups: Mapping[str, Any]) -> str:
        return self._builder.fingerprint_with(lambda entry: groups[entry.recording.source])

    def files_by_name(self, names: Sequence[Path] | None = None) -> pd.DataFrame:
        named = self._builder.from_names(self.root, names)
        rows = [(one.source, one.labels, one.groups, one.date) for one in named]
        return pd.DataFrame(rows, columns=NAMED_COLUMNS)


def check_own(builder: type) -> None:
    """Of a class that is being registered."""
    if not issubclass(builder, AudioClips | ImageSet) and not hasattr(builder, "_split_generators"):
        raise UatrError(
            f"{builder.__name__} must be a subclass of tfds.core.GeneratorBasedBuilder, or of "
            "tfds_builders.AudioClips or ImageSet."
        )
    generated.forget_if_from_config_file(builder)


def _constructor(name: str, medium: str, own: Mapping[str, type]) -> Callable[..., Prepared]:
    if medium not in SHIPPED:
        raise UatrError(
            "config.frontend.shape is that of ready features, which come from "
            f"Dataset.from_arrays and not from data.name={name}. Remove it."
        )
    if medium == "image" and "+" in name:
        return tfds_builders.Merged
    if name in own and not issubclass(own[name], Prepared):
        wrapper = generated.GeneratedClips if medium == "audio" else generated.GeneratedImages
        return functools.partial(wrapper, own[name])
    choices: dict[str, Any] = {**SHIPPED[medium], **own}
    if name in choices and choices[name].medium == medium:
        return choices[name]
    if name in own or any(name.partition("+")[0] in table for table in SHIPPED.values()):
        raise UatrError(f"This config reads {medium} files, not {name}: {_REMEDIES[medium]}.")
    raise UatrError(
        f"{unknown_choice('data.name', name, choices)} A dataset of your own must be registered: "
        "give the config file that does so."
    )


def load(
    data: DataSettings,
    medium: str,
    reading: Mapping[str, Any],
    own: Mapping[str, type],
    training: bool,
) -> Dataset:
    """Prepares the dataset, unless it is cached. `own` holds the registered builders."""
    with side_effects.undone():  # A user's builder may seed NumPy's global state.
        builder = _constructor(data.name, medium, own)(**reading, **dict(data))
    catalog = builder.catalog
    if training:
        data.check_class_names(catalog.labels_found)
        if len(catalog.unmatched) == len(catalog.recordings):
            raise UatrError(
                f"data.group_pattern, {data.group_pattern}, finds no group in the path of any "
                f"{catalog.noun}. They read like {catalog.unmatched[0]}"
            )
        if reading.get("scenes") and not builder.classes:
            reasons = bullets(catalog.describe_left_out())
            raise UatrError(f"A detector needs targets, and {catalog.root} has no box.{reasons}")
    builder.download_and_prepare()
    if isinstance(builder, AudioClips):
        prepared = _clips(builder, data.silence_db)
    else:
        assert isinstance(builder, ImageSet)
        prepared = _scenes(builder) if builder.scenes else _crops(builder)
    classes = builder.classes if "boxes" in prepared else _classes(prepared, builder.multi_label)
    for recording in catalog.recordings:
        named = {name for label in recording.labels for name in data.names_in(label)}
        for name in named.difference(classes) if "boxes" not in prepared else ():
            catalog.left_out[f"the whole of the class {name}"].append(recording.source)
    if training and len(classes) < 2 and "boxes" not in prepared:
        raise UatrError(
            f"Training needs two classes or more, and {catalog.root} has usable {catalog.noun}s "
            f"of {f'{classes[0]!r} alone' if classes else 'none'}."
            + bullets(catalog.describe_left_out())
        )
    dataset = _Built(
        name=data.name,
        title=data.title or data.name,
        medium=builder.medium,
        classes=classes,
        examples=prepared.reset_index(drop=True),
        files=_files(builder),
        search=builder.search,
        read=_reader(builder, prepared.index.to_numpy()),
        sample_rate=builder.sample_rate if isinstance(builder, AudioClips) else None,
        unit=catalog.unit,
        example=builder.example,
        file=catalog.noun,
        root=catalog.root,
        literal=data.literal,
        multi_label=builder.multi_label,
        fingerprint=builder.fingerprint,
        summary=[],
        _builder=builder,
    )
    return dataclasses.replace(dataset, summary=_summarise(dataset, builder))


def _classes(examples: pd.DataFrame, multi_label: bool) -> list[str]:
    labels = set(examples["label"])
    return sorted(
        {name for cell in labels for name in label_names(cell)} if multi_label else labels
    )


def read_recordings(root: Path, names: Sequence[str]) -> tuple[list[CheckedRecording], Seen]:
    """Checks recordings that are of no dataset, and gives them with what they are known again by.

    They come in an order that renaming them does not change.
    """
    listed = [Recording(name, "background", groups=(name,)) for name in names]
    catalog = Catalog(root, "recording", recordings=listed)
    entries = SoundInventory(catalog, channel=None).entries(skip_unreadable=True)
    if catalog.left_out:
        reasons = bullets(catalog.describe_left_out())
        raise UatrError(f"Mend or remove these recordings in {root}:{reasons}")
    entries.sort(key=lambda entry: entry.facts.digest)
    contents, no_names = np.unique([entry.facts.digest for entry in entries]), np.empty(0, str)
    prints = search_sounds(entries).prints(range(len(entries)))
    recordings = [CheckedRecording(root / entry.recording.source, entry.facts) for entry in entries]
    return recordings, Seen(contents, no_names, no_names, **prints)


def _reader(builder: Prepared, places: np.ndarray) -> Callable[[Rows], np.ndarray]:
    records, lock = builder.as_data_source(builder.split), threading.Lock()

    def read(rows: Rows) -> np.ndarray:
        with lock:  # An ArrayRecord reader keeps a position.
            batch = np.stack([records[place][builder.medium] for place in places[rows].tolist()])
        return images.to_unit(batch) if builder.medium == "image" else batch

    return read


def _files(builder: Prepared) -> pd.DataFrame:
    used = {entry.recording.source for entry in builder.entries}

    def row(entry: Entry) -> dict[str, Any]:
        one, facts = entry.recording, entry.facts
        common = {
            "source": one.source,
            "labels": one.labels,
            "given": one.groups,
            "group": entry.group,
            "identified": entry.identified,
            "content": facts.digest,
            "date": one.date,
            "used": one.source in used,
        }
        if builder.medium == "audio":
            return common | {"sample_rate": facts.sample_rate, "seconds": facts.seconds}
        size = {"width": facts.width, "height": facts.height}
        return common | size | {"boxes": facts.boxes, "annotated": bool(one.annotation)}

    return pd.DataFrame(map(row, builder.inspected)).set_index("source")


def _example(entry: Entry, start_s: float, label: str) -> dict[str, Any]:
    return {
        "source": entry.recording.source,
        "start_s": start_s,
        "label": label,
        "group": entry.group,
        "identified": entry.identified,
        "content": entry.facts.digest,
    }


def _clips(builder: AudioClips, silence_db: float | None) -> pd.DataFrame:
    """The clips that are to be used, under their places among all that were prepared."""
    clips = pd.DataFrame(
        _example(entry, place.start_s, place.label) | {"level_db": level_db}
        for entry, levels in zip(builder.entries, builder.levels_db, strict=True)
        for place, level_db in zip(builder.places(entry), levels, strict=True)
    )
    recordings = [entry.recording for entry in builder.entries]
    if any(one.ties for one in recordings):  # Then one recording is several files.
        digests = [entry.facts.digest for entry in builder.entries]
        joined = join_groups([(one.source, *one.ties) for one in recordings], digests)
        sources = [one.source for one in recordings]
        clips["recording"] = clips["source"].map(dict(zip(sources, joined, strict=True)))
    if silence_db is None:
        return clips
    sounding = clips["level_db"].where(clips["level_db"] > DIGITAL_SILENCE_DB)
    kept = sounding >= sounding.groupby(clips["source"]).transform("quantile", 0.9) - silence_db
    builder.catalog.left_out["silent clips (data.silence_db)"] += list(clips["source"][~kept])
    return clips[kept]


def _crops(builder: ImageSet) -> pd.DataFrame:
    return pd.DataFrame(
        _example(entry, number, label)
        for entry in builder.entries
        for number, label in enumerate(entry.recording.labels)
    )


def _scenes(builder: ImageSet) -> pd.DataFrame:
    difficult = map_ahead(builder.difficult_boxes, builder.entries)
    return pd.DataFrame(
        _example(entry, 0, " + ".join(sorted(set(entry.recording.labels))))
        | {key: getattr(entry.facts, key) for key in ("boxes", "width", "height")}
        | {"box_labels": entry.recording.labels, "difficult": boxes}
        for entry, boxes in zip(builder.entries, difficult, strict=True)
    )


def _unused_seconds(builder: AudioClips, entry: Entry, clip_s: float) -> float:
    """Clips around short selections may overlap."""
    starts = [place.start_s for place in builder.places(entry)]
    return entry.facts.seconds - np.minimum(np.diff([*starts, entry.facts.seconds]), clip_s).sum()


def _summarise(dataset: Dataset, builder: Prepared) -> list[str]:
    if isinstance(builder, AudioClips):
        clip_s = builder.clip_samples / builder.sample_rate
        lines = summary.of_clips(dataset, clip_s)
        unused_s = sum(_unused_seconds(builder, entry, clip_s) for entry in builder.entries)
        timed = any(entry.recording.is_timed for entry in builder.entries)
        unused = "time that is in no clip" if timed else "ends shorter than a clip"
        if unused_s >= 1:
            lines.append(f"Left out, {unused}: {unused_s:,.0f} s in all")
    else:
        lines = summary.of_images(dataset)
    return [
        *lines,
        *summary.of_capping(dataset),
        *builder.catalog.describe_left_out(),
        *summary.of_identical(dataset),
    ]
