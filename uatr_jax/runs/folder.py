"""The run folder. Nothing outside this package knows the names or formats of its files."""

import contextlib
import dataclasses
import inspect
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from uatr_jax.config import check
from uatr_jax.errors import UatrError, bullets
from uatr_jax.io import files, tables
from uatr_jax.runs import logs, migration, saved
from uatr_jax.runs.naming import DEFAULT_PARENT, flatten, folder_prefix, identity
from uatr_jax.runs.reading import (
    FORMAT_VERSION,
    SPLIT_COLUMNS,
    Reader,
    Rows,
    read_json,
    read_rows,
)

if TYPE_CHECKING:  # Slow to import, and prediction needs neither.
    import pandas as pd

    from uatr_jax.data.dataset import Dataset
    from uatr_jax.runs.checkpoints import Checkpoints

Metrics = dict[str, float]
Record = TypeVar("Record")

_READERS = {reader.format_version: reader for reader in (migration.FormatOne, Reader)}
# What a model is loaded from, and what else a run writes.
_MODEL = (
    "config.json",
    "manifest.json",
    "result.json",
    "confidence.npz",
    "detector.npz",
    "scale.npz",
    "checkpoints",
    "classifier",
)
_CONTENTS = (
    *_MODEL,
    "split.csv",
    "metrics.jsonl",
    "tensorboard",
    "predictions.csv",
    "validation.csv",
    "scenes.csv",
    "samples.npz",
    "errors.npz",
    "seen.npz",
    "report.html",
)
_PREDICTIONS = {"validation": "validation.csv", "test": "predictions.csv"}


def _fields(record: Any) -> Any:
    """Named tuples and dataclasses as dictionaries, at any depth."""
    if isinstance(record, Mapping):
        return {name: _fields(value) for name, value in record.items()}
    if dataclasses.is_dataclass(record):
        return vars(record)
    return record._asdict() if hasattr(record, "_asdict") else record


class RunDir:
    """A run folder. Whichever format it has, it is read in the current one."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.report = self.path / "report.html"

    def _reader(self) -> Reader:
        if not (self._has("config.json") and self._has("manifest.json")):
            return Reader(self.path)
        version = read_json(self.path / "manifest.json").get("format_version")
        if not isinstance(version, int) or version < min(_READERS):
            raise UatrError(f"{self.path} is not a run folder: its manifest names no format.")
        if version > FORMAT_VERSION:
            raise UatrError(
                f"{self.path} has run format {version}, and this version of uatr-jax reads formats "
                f"up to {FORMAT_VERSION}. Upgrade uatr-jax to open it."
            )
        return _READERS[version](self.path)

    def _write(self, name: str, value: Any) -> None:
        files.write_text(self.path / name, json.dumps(value, indent=2, ensure_ascii=False) + "\n")

    def _has(self, name: str) -> bool:
        return (self.path / name).exists()

    def _refuse(self, reason: str) -> UatrError:
        return UatrError(f"{self.path} {reason}\nIt was left as it is. Choose another --workdir.")

    def check(self, config: Mapping[str, Any]) -> None:
        """Refuses a folder that `config` could neither start in nor resume. Writes nothing."""
        if self.path.exists() and not self.path.is_dir():
            raise self._refuse("is a file.")
        if not self._has("config.json"):
            if foreign := [name for name in _CONTENTS if self._has(name)]:
                raise self._refuse(f"is not a run folder, yet holds {', '.join(foreign)}.")
            return
        try:
            theirs, ours = identity(self.config()), identity(config)
        except UatrError as error:
            raise self._refuse(f"cannot be resumed. {error}") from None
        keys = sorted(key for key in theirs | ours if theirs.get(key) != ours.get(key))
        if not keys:
            return
        lines = [f"{key} is {theirs.get(key)!r} there and {ours.get(key)!r} here" for key in keys]
        reason = f"holds the run of another config:{bullets(lines, 8)}"
        if keys == ["train.epochs"] and "train.start_from" in ours and self.result():
            reason += (
                "\nFor more epochs, start a new run from it: "
                f"--config.train.start_from={self.path} --config.train.epochs=N"
            )
        raise self._refuse(reason)

    @contextlib.contextmanager
    def claim(
        self, config: Mapping[str, Any], manifest: Mapping[str, Any], dataset: "Dataset"
    ) -> Iterator[None]:
        """Holds the folder for this process; the system frees it however the process ends."""
        self.check(config)
        self.path.mkdir(parents=True, exist_ok=True)
        with files.locked(
            self.path / ".lock", f"{self.path} is in use by a run that is still going."
        ):
            self.check(config)  # Another run may have come and gone meanwhile.
            if not self._has("config.json"):
                self._write("config.json", config)
            if not self._has("manifest.json"):
                self._write("manifest.json", {"format_version": FORMAT_VERSION, **manifest})
            if changed := self._changed_input(manifest, dataset):
                raise self._refuse(f"holds a run whose {changed} differed from what is there now.")
            for abandoned in self.path.glob(f".*{files.PARTIAL}"):
                abandoned.unlink()
            yield

    def _changed_input(self, manifest: Mapping[str, Any], dataset: "Dataset") -> str | None:
        if not self.was_trained_on(dataset):
            return "data"
        stored = self.manifest()
        for key, words in (("split", "split"), ("background", "background recordings")):
            if stored[f"{key}_fingerprint"] != manifest[f"{key}_fingerprint"]:
                return words
        return None

    def was_trained_on(self, dataset: "Dataset") -> bool:
        """Whether these are the run's own examples, with the labels and groups it was given."""
        return self._reader().was_trained_on(dataset)

    def format_version(self) -> int:
        return self._reader().format_version

    def as_begun(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """What a command's `config` meant to the version of uatr-jax that began this run."""
        return self._reader().as_begun(config)

    def kept_defaults(self, config: Mapping[str, Any]) -> list[str]:
        """What the user should know of the difference that `as_begun` makes to `config`."""
        return [f"{self.path} {text}" for text in self._reader().kept_defaults(config)]

    def config(self) -> dict[str, Any]:
        """Every setting. A key that was added since the run began is at its default."""
        stored = self._reader().config()
        try:
            return check(stored).model_dump(mode="json")
        except UatrError as error:
            raise UatrError(
                f"{self.path} holds another config than this version of uatr-jax can read. "
                f"If a later one wrote it, upgrade.\n  {error}"
            ) from None

    def manifest(self) -> dict[str, Any]:
        return self._reader().manifest()

    def update_manifest(self, changes: Mapping[str, Any]) -> None:
        if not changes.items() <= self.manifest().items():
            self._write("manifest.json", read_json(self.path / "manifest.json") | dict(changes))

    def result(self) -> dict[str, Any] | None:
        """The result, which exists only once everything else is written."""
        reader = self._reader()
        return reader.result() if self._has("result.json") else None

    def write_result(self, result: Mapping[str, Any]) -> None:
        self._write("result.json", result)

    def finished(self) -> dict[str, Any]:
        """The result of a run that can be put to work."""
        if not self._has("config.json"):
            inside = [str(file.parent) for file in sorted(self.path.glob("*/config.json"))]
            hint = f" These are:{bullets(inside, 8)}" if inside else ""
            raise UatrError(f"{self.path} is not a run folder: it has no config.json.{hint}")
        if not (result := self.result()):
            raise UatrError(
                f"The run in {self.path} has not finished. Its train command resumes it."
            )
        return result

    def _model_files(self) -> list[Path]:
        parts = [self.path / name for name in _MODEL]
        return sorted(file for part in parts for file in (part, *part.rglob("*")) if file.is_file())

    def model_stamp(self) -> list[Any]:
        """Changes whenever the model does."""
        return [(str(file), *files.stamp(file)) for file in self._model_files()]

    def model_fingerprint(self) -> str:
        """The same wherever the run is moved."""
        self.finished()
        names = ("config.json", "manifest.json", "result.json")
        return files.fingerprint([read_json(self.path / name) for name in names])

    def owns(self, file: Path) -> bool:
        return file.resolve() in {
            (self.path / name).resolve() for name in (*_CONTENTS, "sweep.json")
        }

    def checkpoints(self) -> "Checkpoints":
        from uatr_jax.runs.checkpoints import Checkpoints

        return Checkpoints(self.path / "checkpoints", self._reader().weights)

    def has_checkpoint(self) -> bool:
        return saved.any_saved(self.path / "checkpoints")

    def best_arrays(self) -> dict[str, np.ndarray]:
        return self.best_weights(None)

    def best_weights(self, like: Any) -> Any:
        if not (stored := self.checkpoints().restore({"best": like})):
            raise UatrError(f"{self.path} has no checkpoints/ to take the weights from.")
        return stored[0]["best"]

    def keep_classifier(self, other: "RunDir") -> None:
        shutil.rmtree(self.path / "classifier", ignore_errors=True)
        for file in other._model_files():
            copy = self.path / "classifier" / file.relative_to(other.path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)

    def classifier(self) -> "RunDir | None":
        return (
            RunDir(self.path / "classifier") if self.config()["model"].get("classifier") else None
        )

    def write_split(self, table: "pd.DataFrame") -> None:
        self.write_table("split.csv", table[SPLIT_COLUMNS])

    def has_split(self) -> bool:
        return self._has("split.csv") and self._has("manifest.json")

    def split(self) -> Rows:
        return self._reader().split()

    def predictions(self, part: str) -> Rows:
        if not self._has(_PREDICTIONS[part]):
            raise UatrError(f"{self.path} has no {_PREDICTIONS[part]}.")
        return read_rows(self.path / _PREDICTIONS[part], [*SPLIT_COLUMNS[:-1], "predicted"])

    def candidates(self) -> Rows:
        """A detector's boxes in the test scenes, whatever their scores."""
        return read_rows(self.path / _PREDICTIONS["test"], ["score", "correct"])

    def scenes(self) -> Rows:
        """A detector's targets, boxes and hits in each test scene."""
        return self._reader().scenes()

    def place_in_sweep(self) -> dict[str, Any] | None:
        return read_json(self.path / "sweep.json") if self._has("sweep.json") else None

    def write_place_in_sweep(self, place: Mapping[str, Any]) -> None:
        if place != self.place_in_sweep():  # Another machine may be at work here.
            self.path.mkdir(parents=True, exist_ok=True)
            self._write("sweep.json", place)

    def write_predictions(
        self, part: str, rows: "pd.DataFrame", classes: Sequence[str], scores: np.ndarray
    ) -> None:
        """`rows` has the split's columns, `predicted` and perhaps `unknown`, which goes last."""
        by_class = zip(classes, scores.astype(float).round(6).T, strict=True)
        columns = {name: rows[name].tolist() for name in (*SPLIT_COLUMNS[:-1], "predicted")}
        columns |= {f"p_{name}": own.tolist() for name, own in by_class}
        if "unknown" in rows:
            columns["unknown"] = rows["unknown"].tolist()
        self.write_rows(_PREDICTIONS[part], list(columns), zip(*columns.values(), strict=True))

    def write_rows(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        tables.write_table(self.path / name, header, rows)

    def write_table(self, name: str, table: "pd.DataFrame") -> None:
        self.write_rows(name, list(table), table.itertuples(index=False))

    def write_arrays(self, name: str, record: Any) -> None:
        with files.replacing(self.path / f"{name}.npz") as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **flatten(_fields(record)))

    def has_arrays(self, name: str) -> bool:
        return self._has(f"{name}.npz")

    def arrays(self, name: str, kind: Callable[..., Record], part: str = "") -> Record:
        """Reads back a record, or the one under the key `part`."""
        stored, prefix = self._reader().arrays(name), f"{part}." if part else ""
        try:
            fields = {key: stored[prefix + key] for key in inspect.signature(kind).parameters}
        except KeyError as missing:
            raise UatrError(f"{self.path / name}.npz is damaged: it lacks {missing}.") from None
        return kind(**fields)

    def is_calibrated(self) -> bool:
        """Whether a classifier's confidence and limits were fitted on its validation set."""
        return self._reader().is_calibrated()

    def write_report(self, html: str) -> None:
        files.write_text(self.report, html)

    def metrics(self) -> list[Metrics]:
        lines = (self.path / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
        return [json.loads(line) for line in lines]

    def metrics_log(
        self, history: Sequence[Metrics]
    ) -> contextlib.AbstractContextManager[Callable[[Metrics], None]]:
        """Logs epochs after `history`. Any beyond the checkpoint go: they will be run again."""
        return logs.rewritten(self.path / "metrics.jsonl", self.path / "tensorboard", history)


def find_runs(folder: Path) -> Iterator[RunDir]:
    """The runs in or below `folder`, finished or not."""
    names = {path.name for path in folder.iterdir()}
    if "sweep.json" in names or {"config.json", "manifest.json", "split.csv"} <= names:
        yield RunDir(folder)
        return
    for path in sorted(folder.iterdir()):
        if (
            path.is_dir()
            and not path.name.startswith(".")
            and not folder.resolve().is_relative_to(path.resolve())
        ):
            yield from find_runs(path)


def eldest(runs: Iterable[RunDir]) -> RunDir:
    """The first of those that have the oldest format."""
    return min(runs, key=RunDir.format_version)


def otherwise_named(config: Mapping[str, Any]) -> list[RunDir]:
    """Runs of this network and dataset whose default folders `default_workdir` does not give."""
    return list(map(RunDir, migration.default_folders(DEFAULT_PARENT, folder_prefix(config))))
