"""The simulated fleet, written as WAV files and then read like any other recordings."""

import itertools
from pathlib import Path

import numpy as np
import soundfile

from tfds_builders import fleet
from tfds_builders.catalog import Catalog, Recording, walk
from tfds_builders.clips import AudioClips
from uatr_jax import files
from uatr_jax.config import DataSettings, FleetSettings
from uatr_jax.console import progress
from uatr_jax.errors import UatrError
from uatr_jax.threads import map_ahead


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


class Simulated(AudioClips):
    DESCRIPTION = "Simulated noise of cargo ships, passenger ships, tankers and tugs."

    @classmethod
    def locate(cls, data: DataSettings) -> Path:
        if data.path:
            raise UatrError(
                f"data.path is {data.path}, but data.name is 'simulated', which reads no files. "
                "Add --config.data.name=deepship, shipsear or folder."
            )
        # The simulator's own text is part of the name, so a changed one never meets old files.
        simulator = Path(fleet.__file__).read_text(encoding="utf-8")
        root = files.cache_dir("fleets", files.fingerprint([simulator, dict(data.fleet)]))
        write_fleet(root, data.fleet)
        return root

    @classmethod
    def list_recordings(cls, root: Path, data: DataSettings) -> Catalog:
        recordings = [
            Recording(file.as_posix(), file.parts[0], file.parts[1:2]) for file in walk(root)
        ]
        return Catalog(root, "vessel", recordings)
