"""Reading what the builders cached. A file that is cut, damaged or missing is made again."""

import json
from pathlib import Path
from typing import Any

from uatr_jax.io import files


def recall(memo: Path) -> dict[str, Any]:
    """What a JSON file holds, or nothing."""
    try:
        return json.loads(memo.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _sizes(folder: Path) -> dict[str, int]:
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in found}


def _listing(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.sizes.json")


def note_sizes(folder: Path) -> None:
    files.write_text(_listing(folder), json.dumps(_sizes(folder)))


def damaged_files(folder: Path) -> list[Path] | None:
    """The files that are gone or of another size than was noted; None if nothing was."""
    noted, sizes = recall(_listing(folder)), _sizes(folder)
    return [folder / name for name in noted if sizes.get(name) != noted[name]] if noted else None
