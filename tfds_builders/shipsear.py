"""ShipsEar: four classes of vessel, and ambient noise, recorded off Galicia."""

import re
from pathlib import Path

from tfds_builders.catalog import TABLES, Catalog, Recording, is_audio, require_recordings, walk
from tfds_builders.clips import AudioClips
from uatr_jax import tables

# Papers give these five classes different letters, so they go by names.
CLASSES = {
    "ambient_noise": ("Natural ambient noise",),
    "liners_and_roro": ("Ocean liner", "RORO"),
    "passenger_ferries": ("Passengers",),
    "small_boats": ("Motorboat", "Pilot ship", "Sailboat"),
    "work_boats": ("Dredger", "Fishboat", "Mussel boat", "Trawler", "Tugboat"),
}


def recording_id(name: str) -> int | None:
    """The number before the first double underscore, whatever prefix a copy has gained."""
    match = re.search(r"(\d+)$", name.partition("__")[0]) if "__" in name else None
    return int(match[1]) if match else None


class Shipsear(AudioClips):
    DESCRIPTION = "ShipsEar: 90 recordings in five classes, grouped by vessel."
    CITATION = (
        "Santos-Domínguez, D., Torres-Guijarro, S., Cardenal-López, A. and Pena-Gimenez, A. "
        "ShipsEar: An underwater vessel noise database. Applied Acoustics 113, 64-69 (2016)."
    )

    @classmethod
    def list_recordings(cls, root: Path) -> Catalog:
        rows = tables.read_table(TABLES / "shipsear.csv", [["id"], ["type"], ["vessel"]])
        by_id: dict[int | None, dict[str, str]] = {int(row["id"]): row for _, row in rows}
        label_of = {kind: label for label, kinds in CLASSES.items() for kind in kinds}
        catalog = Catalog(root, unit="vessel")
        for file in filter(is_audio, walk(root)):
            if not (row := by_id.get(recording_id(file.name))):
                catalog.left_out["without one of ShipsEar's ids"].append(file.as_posix())
                continue
            label = label_of[row["type"]]
            group = f"vessel {row['vessel']}" if row["vessel"] else f"recording {row['id']}"
            identified = bool(row["vessel"]) or label == "ambient_noise"
            catalog.recordings.append(Recording(file.as_posix(), label, (group,), identified))
        return require_recordings(
            catalog,
            "names such as 6__10_07_13_marDeCangas_Entra.wav, in any subfolders. "
            "ShipsEar's makers hand it out on request.",
        )
