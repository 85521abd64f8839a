"""What a run's `checkpoints/` holds, told without importing Orbax."""

from pathlib import Path


def any_saved(folder: Path) -> bool:
    return any(step.name.isdigit() for step in folder.glob("*"))
