"""An ordinary TFDS builder's examples, written out as files and then read like any others.

TFDS's own preparation needs TensorFlow for sound and images, and never notices a changed source.
So the builder only generates, every time, and the files are kept under a name for their contents.
"""

import collections
import hashlib
import io
import os
import shutil
import tempfile
import urllib.parse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import filelock
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.features import audio_feature

from tfds_builders import memos
from tfds_builders.catalog import Catalog, Recording, require_files
from tfds_builders.clips import AudioClips
from tfds_builders.listing import GROUP, LABEL, MORE_GROUPS
from tfds_builders.pictures import ImageSet
from uatr_jax.config import DataSettings
from uatr_jax.errors import UatrError
from uatr_jax.io import audio, files, images, tables
from uatr_jax.process import side_effects
from uatr_jax.process.console import progress

with side_effects.undone():
    from scipy.io import wavfile

INPUTS = {"audio": ("audio", "waveform", "wave", "sound"), "image": ("image", "img")}
GROUPS = (*GROUP, *MORE_GROUPS, "scene")
_LONGEST_NAME = 100


def forget_if_from_config_file(builder: type) -> None:
    """A config file may be run again, and TFDS refuses to meet one class name twice."""
    if builder.__module__ == "<run_path>":
        tfds.core.registered._DATASET_REGISTRY.pop(getattr(builder, "name", None), None)


class _Offline(tfds.download.DownloadManager):
    """Gives what was downloaded before, and fetches nothing."""

    def _refuse(self, *_: Any) -> Any:
        raise UatrError("This dataset's builder downloads. Allow it: --config.data.download=True")

    _downloader = property(_refuse)
    download_kaggle_data = _refuse


def _instance(builder: type, folder: Path) -> Any:
    """Without asking Google Cloud Storage about it, and without TensorFlow's decoder of sound."""
    with (
        mock.patch.object(tfds.core.DatasetInfo, "initialize_from_bucket"),
        mock.patch.object(audio_feature._AudioDecoder, "__init__", return_value=None),
    ):
        return builder(data_dir=folder)


def _generate(builder: Any, data: DataSettings) -> Iterator[tuple[str, Any, Mapping[str, Any]]]:
    """The split, key and features of each example."""
    if builder.MANUAL_DOWNLOAD_INSTRUCTIONS and not data.path:
        raise UatrError(
            f"data.name={data.name} needs --config.data.path=FOLDER. "
            + builder.MANUAL_DOWNLOAD_INSTRUCTIONS.strip()
        )
    manager = tfds.download.DownloadManager if data.download is True else _Offline
    splits = builder._split_generators(
        manager(
            download_dir=files.cache_dir("downloads", "tfds"),
            manual_dir=AudioClips.locate(data) if data.path else None,
            manual_dir_instructions="Give their folder as data.path.",
            dataset_name=builder.name,
        )
    )
    if not isinstance(splits, Mapping):  # TFDS's older form.
        splits = {one.name: builder._generate_examples(**one.gen_kwargs) for one in splits}
    for split, examples in splits.items():
        for key, example in examples:
            yield str(split), key, example


class _Features:
    """Which of a builder's features are the input, the label and the group."""

    def __init__(self, info: Any, medium: str) -> None:
        self._features = dict(info.features.items())
        supervised = [key for key in info.supervised_keys or () if isinstance(key, str)]
        by_name = {name for names in INPUTS.values() for name in names}
        self.input = self._first([*INPUTS[medium], *set(supervised[:1]) - by_name])
        self.label = self._first([*supervised[1:2], *LABEL])
        self.group = self._first(GROUPS)
        if not self.input or not self.label:
            raise UatrError(
                f"This config reads {medium}, so the builder needs the features {medium!r} and "
                f"'label', or supervised_keys, and it has {', '.join(self._features)}. Ready "
                "features go through Dataset.from_arrays."
            )
        self.sample_rate = getattr(self._features[self.input], "sample_rate", None)
        self.unused = self._features.keys() - {self.input, self.label, self.group, "sample_rate"}

    def _first(self, names: Any) -> str:
        return next((name for name in names if name in self._features), "")

    def name(self, example: Mapping[str, Any], key: str) -> str:
        """A `ClassLabel` may be given by its number."""
        value, feature = example.get(key), self._features.get(key)
        value = value.item() if isinstance(value, np.generic | np.ndarray) else value
        if isinstance(feature, tfds.features.ClassLabel) and isinstance(value, int):
            value = feature.int2str(value) if value >= 0 else None
        text = value.decode() if isinstance(value, bytes) else "" if value is None else str(value)
        return tables.tidy(text)


def _encoded(value: Any, medium: str, sample_rate: int) -> tuple[str, bytes | Path]:
    """A file's suffix, and its contents or the file that has them."""
    if isinstance(value, str | os.PathLike):
        return Path(value).suffix, Path(value).expanduser().resolve()
    if isinstance(value, bytes) or hasattr(value, "read"):
        return "", value if isinstance(value, bytes) else value.read()
    array, file = np.asarray(value), io.BytesIO()
    if medium == "audio" and (array.ndim == 1 or (array.ndim == 2 and array.shape[1] <= 64)):
        # libsndfile would write the time into a file of floats, and change its name on every run.
        wavfile.write(file, sample_rate, audio.to_full_scale(array))
        return ".wav", file.getvalue()
    if medium == "image" and images.is_image_shape(array.shape):
        images.image_of(array).save(file, "TIFF")
        return ".tif", file.getvalue()
    wanted = "[samples] or [samples, channels]" if medium == "audio" else "[height, width, 3]"
    raise UatrError(f"its {medium} has shape {array.shape}, where {wanted} or a path is needed")


def _file_name(split: str, key: Any, suffix: str) -> str:
    name = urllib.parse.quote(str(key), safe="").removesuffix(suffix)
    if len(name) > _LONGEST_NAME or not name.strip("."):
        name = files.fingerprint(name)
    return f"{urllib.parse.quote(split, safe='')}/{name}{suffix}"


def _write(builder: Any, data: DataSettings, medium: str, rate: int, into: Catalog) -> str:
    """Writes the files under the catalog's root and lists them. Gives a name for their contents."""
    features, digests = _Features(builder.info, medium), {}
    vessels, splits = tables.Spellings(tables.group_key), collections.Counter[str]()
    for split, key, example in progress("Generating", _generate(builder, data), unit="example"):
        try:
            stated = example.get("sample_rate") or features.sample_rate
            suffix, contents = _encoded(example[features.input], medium, int(stated or rate))
            label, group = (features.name(example, key) for key in (features.label, features.group))
            if (name := _file_name(split, key, suffix)) in digests:
                raise UatrError("another example has the same key")
            if not label:
                into.left_out["without a label"].append(name)
                continue
        except (UatrError, KeyError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UatrError(f"Example {key!r} of data.name={data.name}: {cause}.") from None
        (path := into.root / name).parent.mkdir(exist_ok=True)
        if isinstance(contents, Path):
            path.symlink_to(contents)
            contents = os.fsencode(contents)
        else:
            path.write_bytes(contents)
        digests[name] = hashlib.sha256(contents).hexdigest()
        groups = () if group.casefold() in tables.NO_GROUP else (vessels.of(group),)
        into.recordings.append(Recording(name, label, groups))
        into.unit = "group" if groups else into.unit
        splits[split] += 1
        assumed = f"The builder states no sample rate, so its arrays are taken to be at {rate} Hz"
        if suffix == ".wav" and not stated and not path.is_symlink() and assumed not in into.notes:
            into.notes.append(assumed)
    into.recordings.sort(key=lambda recording: recording.source)
    if len(splits) > 1:
        into.notes.append(
            f"The builder's splits ({', '.join(splits)}) do not decide the split. To keep them, "
            "give data.split a CSV file of source and part"
        )
    if features.unused:
        into.notes.append(f"Ignored features: {', '.join(sorted(features.unused))}")
    return files.fingerprint(digests)


def _catalog(builder: type, data: DataSettings, medium: str, rate: int = 0) -> Catalog:
    cache = files.cache_dir("generated")
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        unit, noun = ("recording", "recording") if medium == "audio" else ("scene", "image")
        catalog = Catalog(Path(scratch, "files"), unit, noun)
        catalog.root.mkdir()
        try:
            instance = _instance(builder, Path(scratch, "tfds"))
            kept = cache / _write(instance, data, medium, rate, catalog)
        except UatrError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise UatrError(f"The builder of data.name={data.name} failed: {cause}") from error
        with filelock.FileLock(kept.with_suffix(".lock")):
            if memos.damaged_files(kept) != []:
                shutil.rmtree(kept, ignore_errors=True)
                catalog.root.rename(kept)
                memos.note_sizes(kept)
    catalog.root = kept
    return require_files(catalog, f"labelled examples from {builder.__name__}.")


class GeneratedClips(AudioClips, skip_registration=True):  # type: ignore[call-arg]
    def __init__(self, generator: type, **options: Any) -> None:
        self._generator = generator
        super().__init__(**options)

    def _list(self, data: DataSettings) -> Catalog:
        return _catalog(self._generator, data, self.medium, self.sample_rate)


class GeneratedImages(ImageSet, skip_registration=True):  # type: ignore[call-arg]
    def __init__(self, generator: type, **options: Any) -> None:
        self._generator = generator
        super().__init__(**options)

    def _list(self, data: DataSettings) -> Catalog:
        return _catalog(self._generator, data, self.medium)
