"""ShipsEar: four classes of vessel, and ambient noise, recorded off Galicia."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from tfds_builders.catalog import TABLES, Catalog, Recording, require_files
from tfds_builders.clips import AudioClips
from uatr_jax.config import DataSettings
from uatr_jax.io import tables
from uatr_jax.io.discovery import is_audio, walk

# Papers give these five classes different letters, so they go by names.
CLASSES = {
    "ambient_noise": ("Natural ambient noise",),
    "liners_and_roro": ("Ocean liner", "RORO"),
    "passenger_ferries": ("Passengers",),
    "small_boats": ("Motorboat", "Pilot ship", "Sailboat"),
    "work_boats": ("Dredger", "Fishboat", "Mussel boat", "Trawler", "Tugboat"),
}
# Table 2 of the CNN-LSTM paper, row by row. Classes still come from ShipsEar's own types: the
# table has the ferry 13 among the work boats, and the motorboat 52 in two rows.
CNN_LSTM_SELECTION = set[int]().union(
    [13, 15, 28, *range(46, 50), 66, *range(73, 77), 80, *range(93, 97)],
    [26, 27, 29, 30, 33, *range(50, 53), 56, 57, 68, 70, 72, 77, 79],
    [6, 10, 40, 42, 43, *range(52, 55), *range(59, 66), 67],
    [*range(18, 21), 22, 24, 25, 58, 69, 71, 78],
    range(81, 93),
)


def recording_id(name: str) -> int | None:
    """The number before the first double underscore, whatever prefix a copy has gained."""
    match = re.search(r"(\d+)$", name.partition("__")[0]) if "__" in name else None
    return int(match[1]) if match else None


@functools.cache
def _facts() -> dict[int | None, dict[str, str]]:
    rows = tables.read_table(TABLES / "shipsear.csv", [["id"], ["type"], ["vessel"], ["date"]])
    return {int(row["id"]): row for _, row in rows}


def _describe(file: Path) -> Recording | None:
    if not (row := _facts().get(recording_id(file.name))):
        return None
    [label] = (label for label, kinds in CLASSES.items() if row["type"] in kinds)
    group = f"vessel {row['vessel']}" if row["vessel"] else f"recording {row['id']}"
    identified = bool(row["vessel"]) or label == "ambient_noise"
    return Recording(file.as_posix(), label, (group,), identified, date=row["date"])


class Shipsear(AudioClips):
    DESCRIPTION = "ShipsEar: 90 recordings in five classes, grouped by vessel."
    CITATION = (
        "Santos-Domínguez, D., Torres-Guijarro, S., Cardenal-López, A. and Pena-Gimenez, A. "
        "ShipsEar: An underwater vessel noise database. Applied Acoustics 113, 64-69 (2016)."
    )
    HOMEPAGE = "https://underwaternoise.atlanttic.uvigo.es"
    TERMS = "Its makers hand it out on request, on terms that they set."
    EXPECTED = (
        "names such as 6__10_07_13_marDeCangas_Entra.wav, in any subfolders. ShipsEar cannot be "
        f"downloaded; ask its makers at {HOMEPAGE}."
    )

    @classmethod
    def from_names(cls, root: Path, names: Sequence[Path] | None = None) -> list[Recording]:
        published = [Path(f"{number}__") for number in _facts()]
        return list(filter(None, map(_describe, published if names is None else names)))

    @classmethod
    def list_recordings(cls, root: Path, data: DataSettings) -> Catalog:
        catalog = Catalog(root, unit="vessel")
        for file in filter(is_audio, walk(root)):
            if not (recording := _describe(file)):
                catalog.left_out["without one of ShipsEar's ids"].append(file.as_posix())
            elif data.selection == "cnn_lstm" and recording_id(file.name) not in CNN_LSTM_SELECTION:
                catalog.left_out["not in the CNN-LSTM paper's Table 2"].append(file.as_posix())
            else:
                catalog.recordings.append(recording)
        return require_files(catalog, cls.EXPECTED)
