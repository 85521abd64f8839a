"""Simulated ships and sonar scenes, written as files and then read like any others."""

import inspect
import itertools
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import filelock
import numpy as np
import soundfile
from PIL import Image

from tfds_builders import fleet, memos, seabed
from tfds_builders.catalog import Catalog, Recording
from tfds_builders.clips import AudioClips
from tfds_builders.folder import ImageFolder
from uatr_jax.config import DataSettings
from uatr_jax.config.data import FleetSettings, SeabedSettings
from uatr_jax.config.registry import Section
from uatr_jax.errors import UatrError
from uatr_jax.io import files
from uatr_jax.io.discovery import walk
from uatr_jax.process.console import progress
from uatr_jax.process.threads import map_ahead


def write_fleet(root: Path, settings: FleetSettings) -> None:
    """Writes `<class>/<vessel>/<pass>.wav` for each pass that is not there yet."""
    labels = list(fleet.DESIGNS)

    def path_of(kind: int, vessel: int, number: int) -> Path:
        return root / labels[kind] / f"{labels[kind]}-{vessel:02}" / f"pass-{number}.wav"

    def write(key: tuple[int, ...]) -> None:
        design = fleet.DESIGNS[labels[key[0]]]
        vessel = fleet.draw_vessel(design, np.random.default_rng([settings.seed, 1, *key[:2]]))
        rng = np.random.default_rng([settings.seed, 2, *key])
        path_of(*key).parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path_of(*key)) as partial:
            sound = fleet.record_pass(vessel, settings.seconds, rng)
            soundfile.write(partial, sound, fleet.SAMPLE_RATE, "PCM_24", format="WAV")

    passes = itertools.product(*map(range, (len(labels), settings.vessels, settings.passes)))
    missing = [key for key in passes if not path_of(*key).exists()]
    for _ in progress("Simulating", map_ahead(write, missing), total=len(missing), unit="pass"):
        pass


def write_seabed(root: Path, settings: SeabedSettings) -> None:
    """Writes each scene that is not there yet, with its box as YOLO has it."""
    labels = list(seabed.TARGETS)

    def write(number: int) -> None:
        kind = number % len(labels)
        pixels, box = seabed.draw_scene(
            labels[kind], np.random.default_rng([settings.seed, number])
        )
        values = [kind, *(box[:2] + box[2:]) / 2, *box[2:] - box[:2]]
        files.write_text(root / f"{number:05}.txt", " ".join(f"{value:.5g}" for value in values))
        with files.replacing(root / f"{number:05}.png") as partial:
            Image.fromarray(pixels).save(partial, "PNG", compress_level=1)

    if not (root / "classes.txt").exists():
        files.write_text(root / "classes.txt", "\n".join(labels))
    missing = [
        number
        for number in range(settings.scenes)
        if not all((root / f"{number:05}.{suffix}").exists() for suffix in ("png", "txt"))
    ]
    for _ in progress("Simulating", map_ahead(write, missing), total=len(missing), unit="scene"):
        pass


def _written(
    data: DataSettings,
    simulator: ModuleType,
    write: Callable[[Path, Any], None],
    settings: Section,
    real: str,
) -> Path:
    if data.path:
        raise UatrError(
            f"data.path is {data.path}, but data.name is 'simulated', which reads no files. "
            f"Add --config.data.name={real} or folder."
        )
    # The simulator's own text is part of the name, so a changed one never meets old files.
    text = inspect.getsource(simulator)
    root = files.cache_dir("simulated", files.fingerprint([text, dict(settings)]))
    with filelock.FileLock(root.with_suffix(".lock")):  # Or a worker replaces what another reads.
        damaged = memos.damaged_files(root)
        for file in damaged or ():
            file.unlink(missing_ok=True)
        write(root, settings)
        if damaged != []:
            memos.note_sizes(root)
    return root


class SimulatedSonar(ImageFolder):
    DESCRIPTION = "Simulated side-scan scenes of aircraft, mines and wrecks."

    @classmethod
    def locate(cls, data: DataSettings) -> Path:
        return _written(data, seabed, write_seabed, data.seabed, "sctd, marine_debris")


class Simulated(AudioClips):
    """Clips of a simulated fleet, which need no files.

    Args:
        fleet: its `vessels` for each class, `passes` for each vessel, `seconds` and `seed`.
        **options: those of `AudioClips`.

    Example:
        >>> from tfds_builders import Simulated
        >>> builder = Simulated(fleet={"vessels": 1, "passes": 1, "seconds": 2}, clip_s=1)
        >>> builder.download_and_prepare()
        >>> builder.classes, len(builder.as_data_source("clips"))
        (['cargo', 'passenger', 'tanker', 'tug'], 8)
    """

    DESCRIPTION = "Simulated noise of cargo ships, passenger ships, tankers and tugs."

    @classmethod
    def locate(cls, data: DataSettings) -> Path:
        return _written(data, fleet, write_fleet, data.fleet, "deepship, shipsear")

    @classmethod
    def list_recordings(cls, root: Path, data: DataSettings) -> Catalog:
        recordings = [
            Recording(file.as_posix(), file.parts[0], file.parts[1:2]) for file in walk(root)
        ]
        return Catalog(root, "vessel", recordings=recordings)
