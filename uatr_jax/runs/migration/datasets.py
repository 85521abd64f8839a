"""What a run of format 1 did not record of its data, worked out from the files themselves."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from uatr_jax import frontends
from uatr_jax.config import DataSettings
from uatr_jax.config.registry import validate
from uatr_jax.data import loading, seen
from uatr_jax.data.dataset import Dataset
from uatr_jax.duplicates import copies, flips
from uatr_jax.duplicates.groups import join_groups
from uatr_jax.duplicates.search import class_sizes
from uatr_jax.errors import UatrError
from uatr_jax.io import images, tables
from uatr_jax.process.threads import map_ahead
from uatr_jax.runs.reading import Arrays, Reader, Rows


def _groups_as_found(dataset: Dataset) -> dict[str, str]:
    """The search for copies joined no sound, and no image that was turned obliquely."""
    files, originals = dataset.files, []

    def signatures_of(file: Any) -> list[np.ndarray]:
        grey = images.read_image(dataset.root / file.Index, literal=True).grey()
        drawn = file.boxes if file.annotated else []
        return [flips.signature(grey, box) for box in [None, *drawn]]

    if dataset.medium == "image":
        signatures = list(map_ahead(signatures_of, files.itertuples()))
        owners = np.repeat(np.arange(len(files)), [len(own) for own in signatures])
        sizes = class_sizes([labels[:1] for labels in files["labels"]])
        originals = copies.group_copies(
            np.concatenate(signatures), owners, sizes, search=flips.compare_in_full
        ).groups.tolist()
    names = [given or (name,) for name, given in files["given"].items()]
    groups = join_groups(names, files["content"].tolist(), originals)
    return dict(zip(files.index, groups, strict=True))


def _could_be_in(dataset: Dataset, file: str, group: str) -> bool:
    """Whether `group` is named after the file's given group, or after the file itself."""

    def spelling(name: str) -> str:
        return tables.tidy(name).casefold().removesuffix(".0")

    names = (*dataset.files.at[file, "given"], file)
    return group.endswith(" more") or any(
        f" + {spelling(name)} + " in f" + {' + '.join(map(spelling, group.split(' + ')))} + "
        for name in names
    )


def is_regrouped(dataset: Dataset, manifest: Mapping[str, Any], split: Rows) -> bool:
    """Whether these are the run's files and labels, which the search for copies groups anew.

    The only fingerprint in its `manifest` has the groups of that time in it.
    """
    entries = {file.strip(): file for file in dataset.used_files.index}
    listed = {row["source"]: row["group"] for row in split}
    if manifest.get("files", len(entries)) != len(entries) or not all(
        name in entries and _could_be_in(dataset, entries[name], group)
        for name, group in listed.items()
    ):
        return False
    groups = _groups_as_found(dataset) if len(listed) < len(entries) else {}
    groups |= {entries[name]: group for name, group in listed.items()}
    as_grouped = dataset.fingerprint_with(groups)
    return as_grouped == manifest["data_fingerprint"]


def _with_prints(known: seen.Seen, run: Reader) -> seen.Seen:
    """Takes the prints by which copies are found from the run's files."""
    config, manifest = run.config(), run.manifest()
    download = "earlier" if config["data"].get("download") else False
    data = validate(DataSettings, config["data"] | {"download": download})
    reading: dict[str, Any]
    if manifest["task"] == "detection":
        reading = {"image_size": tuple(config["frontend"]["image_size"]), "scenes": True}
    else:
        reading = frontends.build(**config["frontend"]).reading
    dataset = loading.load(data, manifest["medium"], **reading)
    files = dataset.used_files
    used = files["content"].isin(known.contents) | files.index.isin(known.sources)
    return seen.with_prints(known, dataset, files.index[used])


def seen_by(run: Reader, stored: Arrays) -> seen.Seen:
    """Completes the `stored` arrays of `seen.npz`, which are none if the run has no such file."""
    used = [row for row in run.split() if row["part"] != "test"]
    if stored:
        known = seen.Seen(**stored)
    else:
        nothing = np.empty(0, str)
        known = seen.Seen(nothing, nothing, np.unique([row["source"] for row in used]))
    if known.has_prints:
        return known
    if not (stored and run.manifest()["simulated"]):
        # No subfolder was recorded as a vessel. A joined group is named after its first three.
        names = {seen.group_key(name) for row in used for name in row["group"].split(" + ")}
        known = known._replace(groups=np.union1d(known.groups, sorted(names)))
    with contextlib.suppress(UatrError):  # Its files may be gone.
        known = _with_prints(known, run)
    return known
