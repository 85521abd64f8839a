"""The run folder. Nothing else knows the names or formats of its files."""

import contextlib
import dataclasses
import inspect
import json
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from uatr_jax import files, tables
from uatr_jax.errors import UatrError, bullets
from uatr_jax.runs import logs, saved
from uatr_jax.runs.naming import flatten, identity

if TYPE_CHECKING:  # Slow to import, and prediction needs neither.
    import pandas as pd

    from uatr_jax.runs.checkpoints import Checkpoints

Metrics = dict[str, float]
Record = TypeVar("Record")

FORMAT_VERSION = 1
SPLIT_COLUMNS = ["source", "start_s", "label", "group", "part"]

_CONTENTS = (
    *("manifest.json", "split.csv", "metrics.jsonl", "checkpoints", "tensorboard"),
    *("predictions.csv", "samples.npz", "report.html", "result.json"),
    *("confidence.npz", "seen.npz", "detector.npz", "classifier", "validation.csv", "scenes.csv"),
)
_PREDICTIONS = {"validation": "validation.csv", "test": "predictions.csv"}
_MODEL = (
    "config.json",
    "manifest.json",
    "result.json",
    "confidence.npz",
    "detector.npz",
    "checkpoints",
    "classifier",
)


def _fields(record: Any) -> Any:
    """Named tuples and dataclasses as dictionaries, at any depth."""
    if isinstance(record, Mapping):
        return {name: _fields(value) for name, value in record.items()}
    if dataclasses.is_dataclass(record):
        return vars(record)
    return record._asdict() if hasattr(record, "_asdict") else record


class RunDir:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.report = self.path / "report.html"

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_text(encoding="utf-8"))
        except ValueError as error:
            raise UatrError(f"{self.path / name} is damaged: {error}") from None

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
        if self._has("manifest.json") and self.manifest().get("format_version") != FORMAT_VERSION:
            raise self._refuse("is not in a format that this version of uatr-jax knows.")
        stored = self.config()
        theirs, ours = identity(stored if isinstance(stored, dict) else {}), identity(config)
        differences = [
            f"{key} is {theirs.get(key)!r} there and {ours.get(key)!r} here"
            for key in sorted(theirs.keys() | ours.keys())
            if theirs.get(key) != ours.get(key)
        ]
        if differences:
            raise self._refuse(f"holds the run of another config:{bullets(differences, 8)}")

    @contextlib.contextmanager
    def claim(self, config: Mapping[str, Any], manifest: Mapping[str, Any]) -> Iterator[None]:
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
            for what in ("data", "split"):
                if self.manifest()[f"{what}_fingerprint"] != manifest[f"{what}_fingerprint"]:
                    raise self._refuse(f"holds a run whose {what} differed from what is there now.")
            for abandoned in self.path.glob(f".*{files.PARTIAL}"):
                abandoned.unlink()
            yield

    def config(self) -> dict[str, Any]:
        return self._read("config.json")

    def manifest(self) -> dict[str, Any]:
        return self._read("manifest.json")

    def reads_literally(self) -> bool:
        """The first release did, and its manifests do not say so."""
        return self._has("manifest.json") and self.manifest().get("literal", True)

    def update_manifest(self, changes: Mapping[str, Any]) -> None:
        if (updated := self.manifest() | dict(changes)) != self.manifest():
            self._write("manifest.json", updated)

    def result(self) -> dict[str, Any] | None:
        """The result, which exists only once everything else is written."""
        return self._read("result.json") if self._has("result.json") else None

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
        if self.manifest().get("format_version") != FORMAT_VERSION:
            raise UatrError(f"{self.path} is not in a format that this version of uatr-jax knows.")
        return result

    def _model_files(self) -> list[Path]:
        parts = [self.path / name for name in _MODEL]
        return sorted(file for part in parts for file in (part, *part.rglob("*")) if file.is_file())

    def model_stamp(self) -> list[Any]:
        """Changes whenever the model does."""
        return [(str(file), *files.stamp(file)) for file in self._model_files()]

    def model_fingerprint(self) -> str:
        """The same wherever the run is moved."""
        return files.fingerprint([self.config(), self.manifest(), self.finished()])

    def owns(self, file: Path) -> bool:
        return file.resolve() in {
            (self.path / name).resolve() for name in (*_CONTENTS, *_MODEL, "sweep.json")
        }

    def checkpoints(self) -> "Checkpoints":
        from uatr_jax.runs.checkpoints import Checkpoints

        return Checkpoints(self.path / "checkpoints")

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

    def _rows(self, name: str, columns: Sequence[str]) -> list[dict[str, str]]:
        (_, header), *rows = tables.read_rows(self.path / name, ",") or [(0, [])]
        if set(columns) - set(header) or any(len(cells) != len(header) for _, cells in rows):
            raise UatrError(f"{self.path / name} is not as its run wrote it.")
        return [dict(zip(header, cells, strict=True)) for _, cells in rows]

    def has_split(self) -> bool:
        return self._has("split.csv") and self._has("manifest.json")

    def split(self) -> list[dict[str, str]]:
        columns = [[name] for name in SPLIT_COLUMNS]
        return [row for _, row in tables.read_table(self.path / "split.csv", columns)]

    def predictions(self, part: str) -> list[dict[str, str]]:
        if not self._has(_PREDICTIONS[part]):
            raise UatrError(f"{self.path} has no {_PREDICTIONS[part]}.")
        return self._rows(_PREDICTIONS[part], [*SPLIT_COLUMNS[:-1], "predicted"])

    def scenes(self) -> list[dict[str, str]] | None:
        """A detector's targets, boxes and hits in each test scene."""
        columns = ["source", "group", "targets", "boxes", "found"]
        return self._rows("scenes.csv", columns) if self._has("scenes.csv") else None

    def place_in_sweep(self) -> dict[str, Any] | None:
        return self._read("sweep.json") if self._has("sweep.json") else None

    def write_place_in_sweep(self, place: Mapping[str, Any]) -> None:
        if place != self.place_in_sweep():  # Another machine may be at work here.
            self.path.mkdir(parents=True, exist_ok=True)
            self._write("sweep.json", place)

    def write_predictions(
        self, part: str, rows: "pd.DataFrame", classes: Sequence[str], scores: np.ndarray
    ) -> None:
        named = rows[[*SPLIT_COLUMNS[:-1], "predicted"]]
        by_class = scores.astype(float).round(6).tolist()
        self.write_rows(
            _PREDICTIONS[part],
            [*named, *(f"p_{name}" for name in classes)],
            (
                [*row, *own]
                for row, own in zip(named.itertuples(index=False), by_class, strict=True)
            ),
        )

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
        """Reads back a record, or the one under the key `part`. Fields with defaults may lack."""
        path, prefix = self.path / f"{name}.npz", f"{part}." if part else ""
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                fields = {
                    name: stored[prefix + name]
                    for name, field in inspect.signature(kind).parameters.items()
                    if prefix + name in stored or field.default is field.empty
                }
                return kind(**fields)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise UatrError(f"{path} is damaged: {str(error)[:100]}") from None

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
