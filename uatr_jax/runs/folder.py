"""The run folder. Nothing else knows the names or formats of its files."""

import contextlib
import dataclasses
import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd

from uatr_jax import files, tables
from uatr_jax.config import AugmentSettings, SeabedSettings
from uatr_jax.errors import UatrError, bullets
from uatr_jax.runs.checkpoints import Checkpoints

Metrics = dict[str, float]

FORMAT_VERSION = 1
SPLIT_COLUMNS = ["source", "start_s", "label", "group", "part"]

_CONTENTS = (
    *("manifest.json", "split.csv", "metrics.jsonl", "checkpoints", "tensorboard"),
    *("predictions.csv", "samples.npz", "report.html", "result.json"),
)
# Where the data lie and how fast they are fed do not make another run; fingerprints guard the data.
_INCIDENTAL = (
    "data.path",
    "data.skip_unreadable",
    "train.steps_per_call",
    "train.feature_memory_gb",
)
# Keys that a stored config may lack. At these values they change nothing.
_OPTIONAL = {
    "augment": AugmentSettings().model_dump(),
    "data": {"seabed": SeabedSettings().model_dump()},
    "train": {"choose_after": 0},
}


@dataclasses.dataclass(frozen=True)
class Samples:
    """What the report draws: test embeddings, and the features of one test example a class."""

    embeddings: np.ndarray
    embedding_labels: np.ndarray
    features: np.ndarray
    feature_labels: np.ndarray
    channel_names: np.ndarray


def _flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in config.items():
        nested = isinstance(value, Mapping)
        flat.update(_flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value})
    return flat


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide a run's result, under dotted keys."""
    unset = _flatten(_OPTIONAL)
    return {
        key: value
        for key, value in _flatten(config).items()
        if key not in _INCIDENTAL and not (key in unset and value == unset[key])
    }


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
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise self._refuse("is in use by a run that is still going.") from None
        with held:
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

    def result(self) -> dict[str, Any] | None:
        """The result, which exists only once everything else is written."""
        return self._read("result.json") if self._has("result.json") else None

    def write_result(self, result: Mapping[str, Any]) -> None:
        self._write("result.json", result)

    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints")

    def write_split(self, table: pd.DataFrame) -> None:
        self._write_table("split.csv", table[SPLIT_COLUMNS])

    def write_predictions(
        self, rows: pd.DataFrame, classes: Sequence[str], scores: np.ndarray
    ) -> None:
        table = rows[[*SPLIT_COLUMNS[:-1], "predicted"]]
        columns = [f"p_{name}" for name in classes]
        by_class = pd.DataFrame(scores.astype(float).round(6), table.index, columns)
        self._write_table("predictions.csv", table.join(by_class))

    def _write_table(self, name: str, table: pd.DataFrame) -> None:
        tables.write_table(self.path / name, list(table), table.itertuples(index=False))

    def write_samples(self, samples: Samples) -> None:
        with files.replacing(self.path / "samples.npz") as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **vars(samples))

    def samples(self) -> Samples:
        with np.load(self.path / "samples.npz") as arrays:
            return Samples(**arrays)

    def write_report(self, html: str) -> None:
        files.write_text(self.report, html)

    def metrics(self) -> list[Metrics]:
        lines = (self.path / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
        return [json.loads(line) for line in lines]

    @contextlib.contextmanager
    def metrics_log(self, history: Sequence[Metrics]) -> Iterator[Callable[[Metrics], None]]:
        """Logs epochs after `history`. Any beyond the checkpoint go: they will be run again."""
        from tensorboardX import SummaryWriter  # Slow to import, and only training needs it.

        shutil.rmtree(self.path / "tensorboard", ignore_errors=True)
        with (
            (self.path / "metrics.jsonl").open("w", encoding="utf-8", buffering=1) as lines,
            SummaryWriter(str(self.path / "tensorboard"), flush_secs=10) as events,
        ):

            def log(row: Metrics) -> None:
                lines.write(json.dumps(row) + "\n")
                for name in row.keys() - {"epoch"}:
                    events.add_scalar(name, row[name], row["epoch"])

            for row in history:
                log(row)
            yield log
