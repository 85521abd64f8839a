"""Reads a run folder of the current format. A reader of an older format overrides what differed."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from uatr_jax.errors import UatrError
from uatr_jax.io import tables

if TYPE_CHECKING:
    from uatr_jax.data.dataset import Dataset

FORMAT_VERSION = 2
SPLIT_COLUMNS = ["source", "start_s", "label", "group", "part"]

Arrays = dict[str, np.ndarray]
Rows = list[dict[str, str]]


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise UatrError(f"{path} is damaged: {error}") from None
    if not isinstance(record, dict):
        raise UatrError(f"{path} is damaged: it holds no JSON object.")
    return record


def read_rows(path: Path, columns: Sequence[str]) -> Rows:
    (_, header), *rows = tables.read_rows(path, ",") or [(0, [])]
    if set(columns) - set(header) or any(len(cells) != len(header) for _, cells in rows):
        raise UatrError(f"{path} is not as its run wrote it.")
    return [dict(zip(header, cells, strict=True)) for _, cells in rows]


class Reader:
    """Gives what a folder holds, and never writes to it."""

    format_version = FORMAT_VERSION

    def __init__(self, path: Path) -> None:
        self.path = path

    def config(self) -> dict[str, Any]:
        return read_json(self.path / "config.json")

    def manifest(self) -> dict[str, Any]:
        return read_json(self.path / "manifest.json")

    def result(self) -> dict[str, Any]:
        return read_json(self.path / "result.json")

    def split(self) -> Rows:
        columns = [[name] for name in SPLIT_COLUMNS]
        return [row for _, row in tables.read_table(self.path / "split.csv", columns)]

    def scenes(self) -> Rows:
        return read_rows(self.path / "scenes.csv", ["source", "group", "targets", "boxes", "found"])

    def arrays(self, name: str) -> Arrays:
        path = self.path / f"{name}.npz"
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                return dict(stored)
        except FileNotFoundError:
            raise UatrError(f"{self.path} has no {path.name}.") from None
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise UatrError(f"{path} is damaged: {str(error)[:100]}") from None

    def weights(self, arrays: Arrays, progress: Mapping[str, Any]) -> Arrays:
        """The flat `arrays` of a checkpoint's item, given the progress that was saved with it."""
        return arrays

    def is_calibrated(self) -> bool:
        return True

    def was_trained_on(self, dataset: "Dataset") -> bool:
        manifest = self.manifest()
        # The search for copies may group the same files otherwise than it did.
        return (
            manifest["data_fingerprint"] == dataset.fingerprint
            or manifest["given_fingerprint"] == dataset.given_fingerprint
        )

    def as_begun(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return dict(config)

    def kept_defaults(self, config: Mapping[str, Any]) -> list[str]:
        return []
