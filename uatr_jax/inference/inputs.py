"""The files that a model is given, and those beside them that it cannot take."""

import collections
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from uatr_jax.errors import UatrError, bullets
from uatr_jax.inference.findings import Input
from uatr_jax.io import discovery
from uatr_jax.process.console import count

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# Nobody expects these to be scored, and a scan's own outputs are among them.
_TEXT_SUFFIXES = {".csv", ".html", ".json", ".log", ".md", ".txt", ".xml", ".yaml", ".yml"}


def find_inputs(
    paths: Paths, medium: str, avoiding: Sequence[Path] = ()
) -> tuple[list[Input], list[Path]]:
    """Each file named, and each of `medium` in the folders named, once; and their other files."""
    if medium == "features":
        raise UatrError(
            "This run was trained on ready-made features, so it cannot read files. In Python, give "
            "its `predict` or `embed` arrays like those that it was trained on."
        )
    given = [
        Path(path).expanduser()
        for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]
    if missing := [str(path) for path in given if not path.exists()]:
        raise UatrError(f"There is no such file or folder:{bullets(missing)}")
    wanted = discovery.is_audio if medium == "audio" else discovery.is_image
    inputs, others = list[Input](), list[Path]()
    avoided = {folder.resolve() for folder in avoiding}
    for path in given:
        if not path.is_dir():
            if not discovery.is_litter(path.name):  # A shell's wildcard can bring these in.
                inputs.append(Input(path, Path(path.name)))
            continue
        prefix, root = Path(path.resolve().name if len(given) > 1 else ""), path.resolve()
        for file in discovery.walk(path):
            if not avoided.isdisjoint((root / file).parents):
                continue
            if wanted(file):
                inputs.append(Input(path / file, prefix / file))
            elif file.suffix.lower() not in _TEXT_SUFFIXES:
                others.append(path / file)
    if not inputs:
        raise UatrError(
            f"This run takes {medium} files, and there are none in: {', '.join(map(str, given))}\n"
            f"{describe_passed_over(others, medium)}".strip()
        )
    found = dict[str, Input]()
    for one in inputs:
        found.setdefault(os.path.abspath(one.path), one)  # noqa: PTH100 (a link is its own file)
    return list(found.values()), others


def describe_passed_over(others: Sequence[Path], medium: str) -> str:
    by_suffix = collections.defaultdict(list)
    for file in others:
        by_suffix[file.suffix.lower()].append(str(file))
    lines = [
        f"{suffix or 'no suffix'} ({len(names):,}): {', '.join(names[:3])}"
        + ", ..." * (len(names) > 3)
        + (f". {discovery.UNPACKING[suffix]}" if suffix in discovery.UNPACKING else "")
        for suffix, names in sorted(by_suffix.items(), key=lambda item: -len(item[1]))
    ]
    title = f"Passed over {count(len(others), 'file')} in no {medium} format that can be read:"
    return title + bullets(lines) if lines else ""
