"""What a run's `checkpoints/` holds, told without importing Orbax.

Google Drive keeps a deleted file in its bin, where it still counts against the quota. So an
unfinished run there has no `STEP/` folder to replace: its checkpoints are zipped into two files
that are overwritten in turn, so that a kill spoils at most the newer.
"""

import os
import shutil
import zipfile
from pathlib import Path

DRIVE_FOLDERS = {"MyDrive", "My Drive", "Shareddrives", "Shared drives"}
SLOTS = ("first.zip", "second.zip")
_STEP = "step"


def on_google_drive(folder: Path) -> bool:
    return not DRIVE_FOLDERS.isdisjoint(folder.resolve().parts)


def latest_step(folder: Path) -> int:
    """Of the `STEP/` folders; -1 without any."""
    return max((int(step.name) for step in folder.glob("*") if step.name.isdigit()), default=-1)


def _step_in(slot: Path) -> int:
    """-1 unless the file is whole."""
    try:
        with zipfile.ZipFile(slot) as packed:
            return -1 if packed.testzip() else int(packed.read(_STEP))
    except (FileNotFoundError, zipfile.BadZipFile, KeyError):
        return -1


def newest_slot(folder: Path) -> Path | None:
    """The zipped checkpoint that is newer than any other, if there is one."""
    step, slot = max((_step_in(folder / name), folder / name) for name in SLOTS)
    return slot if step > latest_step(folder) else None


def any_saved(folder: Path) -> bool:
    return latest_step(folder) >= 0 or newest_slot(folder) is not None


def pack(step: Path, folder: Path) -> None:
    """Zips the checkpoint in the local folder `step` over the older slot."""
    slot = min((folder / name for name in SLOTS), key=_step_in)
    with slot.open("wb") as file:
        with zipfile.ZipFile(file, "w") as packed:
            for part in sorted(step.rglob("*")):
                packed.write(part, part.relative_to(step.parent))
            packed.writestr(_STEP, step.name)  # Last, so that a write that fails names no step.
        file.flush()
        os.fsync(file.fileno())


def unpack(slot: Path, folder: Path) -> None:
    """Gives `folder` the `STEP/` that `slot` holds, whole or not at all."""
    partial = folder / "unpacking"
    shutil.rmtree(partial, ignore_errors=True)
    with zipfile.ZipFile(slot) as packed:
        packed.extractall(partial)
    step = (partial / _STEP).read_text()
    (partial / step).rename(folder / step)
    shutil.rmtree(partial)


def settle(folder: Path) -> None:
    """Leaves a finished run its one `STEP/`, as anywhere else."""
    if slot := newest_slot(folder):
        unpack(slot, folder)
        for step in folder.glob("*"):
            if step.name.isdigit() and int(step.name) < latest_step(folder):
                shutil.rmtree(step)
    for name in SLOTS:
        if (folder / name).exists():
            os.truncate(folder / name, 0)  # Then the bin gets nothing.
            (folder / name).unlink()
