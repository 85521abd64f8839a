"""The one place that knows run format 1, which the first release wrote.

A folder is converted as it is read, and what it holds is never rewritten: it may be read-only, and
a scan knows its model by those files. A resumed run therefore keeps its config and its format. Its
new checkpoints and its result are in the current form, and tell so themselves, so that there is no
moment at which a kill leaves the folder half converted.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from uatr_jax.runs.migration import configs, records, weights
from uatr_jax.runs.reading import Arrays, Reader, Rows, read_json, read_rows

if TYPE_CHECKING:
    from uatr_jax.data.dataset import Dataset


class FormatOne(Reader):
    """What is slow to import is imported late, since prediction needs none of it."""

    format_version = 1

    def _stored(self, name: str) -> dict[str, Any]:
        return read_json(self.path / f"{name}.json")

    def config(self) -> dict[str, Any]:
        return self.as_begun(self._stored("config"))

    def as_begun(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return configs.as_begun(config, self._stored("config"), self._stored("manifest"))

    def kept_defaults(self, config: Mapping[str, Any]) -> list[str]:
        return configs.kept_defaults(config, self._stored("config"))

    def manifest(self) -> dict[str, Any]:
        manifest = records.manifest(self._stored("manifest"), self._stored("config"))
        if "files" not in manifest:
            listed = self.split() if (self.path / "split.csv").exists() else []
            manifest["files"] = len({row["source"] for row in listed})
        return manifest

    def result(self) -> dict[str, Any]:
        return records.result(self._stored("result"), self._stored("manifest"))

    def scenes(self) -> Rows:
        if (self.path / "scenes.csv").exists():
            return super().scenes()
        return [records.as_one_scene(self._stored("result")["test"])]

    def is_calibrated(self) -> bool:
        return (self.path / "confidence.npz").exists()

    def arrays(self, name: str) -> Arrays:
        if name == "seen":
            from uatr_jax.runs.migration.datasets import seen_by

            stored = super().arrays(name) if (self.path / "seen.npz").exists() else {}
            return seen_by(self, stored)._asdict()
        if name == "confidence" and not self.is_calibrated():
            from uatr_jax.runs.migration.confidence import neutral

            return neutral(self.config(), super().arrays("samples"))
        if name == "confidence":  # It may have no least detail, so that no sound is too plain.
            return {"detail.least": np.zeros((), np.float32), **super().arrays(name)}
        if name == "scale" and not (self.path / "scale.npz").exists():
            from uatr_jax.runs.migration.scale import estimated

            candidates = read_rows(self.path / "predictions.csv", ["source", "xmax", "ymax"])
            return estimated(candidates, self._stored("config")["frontend"]["image_size"])
        return super().arrays(name)

    def weights(self, arrays: Arrays, progress: Mapping[str, Any]) -> Arrays:
        if "format_version" in progress:  # Saved since the run was resumed.
            return arrays
        return weights.upgraded(self._stored("config")["model"]["name"], arrays)

    def was_trained_on(self, dataset: "Dataset") -> bool:
        if super().was_trained_on(dataset):
            return True
        if "given_fingerprint" in self._stored("manifest"):
            return False
        from uatr_jax.runs.migration.datasets import is_regrouped

        listed = self.split() if (self.path / "split.csv").exists() else []
        return is_regrouped(dataset, self._stored("manifest"), listed)


def default_folders(parent: Path, prefix: str) -> list[Path]:
    """The folders in `parent` that were named by default, with a tag that is not made any more."""
    found = []
    for manifest in sorted(parent.glob(f"*-{'[0-9a-f]' * 6}/manifest.json")):
        if manifest.parent.name[:-6] == prefix and records.is_format_one(manifest):
            found.append(manifest.parent)
    return found
