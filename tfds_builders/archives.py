"""Archives, given or downloaded, unpacked once into a folder of their own in the cache."""

import contextlib
import json
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import filelock
import tensorflow_datasets as tfds

from uatr_jax.errors import FileError, UatrError
from uatr_jax.io import files
from uatr_jax.io.discovery import is_litter
from uatr_jax.process.console import say

_READABLE = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_OTHERS = (".rar", ".7z")
MOST_MEMBERS = 1_000_000


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(_READABLE + _OTHERS)


def _check(name: str, members: dict[str, int], folder: Path) -> None:
    """`members` has the size of each."""
    for member in members:
        if PurePosixPath(member).is_absolute() or ".." in PurePosixPath(member).parts:
            raise UatrError(f"{name} was not unpacked: {member!r} would land outside its folder.")
    size, free = sum(members.values()), shutil.disk_usage(folder).free
    if size > free or len(members) > MOST_MEMBERS:
        raise UatrError(
            f"{name} holds {size / 1e9:.1f} GB in {len(members):,} files. There is room for "
            f"{free / 1e9:.1f} GB and {MOST_MEMBERS:,} files; UATR_JAX_CACHE moves the cache."
        )


def _extract(archive: Path, name: str, folder: Path) -> None:
    try:
        files.refuse_placeholder(archive, "an archive")
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as opened:
                for member in opened.infolist():  # Some Windows tools write backslashes.
                    member.filename = member.filename.replace("\\", "/")
                _check(name, {one.filename: one.file_size for one in opened.infolist()}, folder)
                opened.extractall(folder, opened.infolist())
        else:
            with tarfile.open(archive) as tar:
                _check(name, {one.name: one.size for one in tar}, folder)
                tar.extractall(folder, filter="data")  # Refuses links that lead outside.
    except FileError as error:
        raise UatrError(f"{name}: {error.cause}") from None
    except tarfile.FilterError as error:
        raise UatrError(f"{name} was not unpacked: {error}.") from None
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise UatrError(f"{name} is not a whole zip or tar archive ({cause}).") from None


@contextlib.contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    shutil.rmtree(folder, ignore_errors=True)  # What a kill left.
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _list_sizes(folder: Path) -> None:
    sizes = {
        file.relative_to(folder).as_posix(): file.stat().st_size
        for file in folder.rglob("*")
        if file.is_file()
    }
    files.write_text(folder.with_suffix(".json"), json.dumps(sizes))


def _is_whole(folder: Path) -> bool:
    """Whether no file has been cut or lost since it was unpacked."""
    try:
        sizes = json.loads(folder.with_suffix(".json").read_bytes())
        return all((folder / name).stat().st_size >= size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def _unpacked(folder: Path, name: str, fetch: Callable[[Path], Path]) -> Path:
    """`folder` appears only once it is whole. An archive's one wrapping folder is entered."""
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not (folder.exists() and _is_whole(folder)):
            with _scratch(folder.with_suffix(files.PARTIAL)) as scratch:
                archive = fetch(scratch)
                say(f"Unpacking {name} in {folder}")
                (contents := scratch / "contents").mkdir()
                _extract(archive, name, contents)
                shutil.rmtree(folder, ignore_errors=True)
                contents.rename(folder)
                _list_sizes(folder)
    inside = [one for one in folder.iterdir() if not is_litter(one.name) and one.name != "__MACOSX"]
    wraps = len(inside) == 1 and inside[0].is_dir() and any(map(Path.is_dir, inside[0].iterdir()))
    return inside[0] if wraps else folder


def unpack(archive: Path) -> Path:
    if archive.name.lower().endswith(_OTHERS):
        raise UatrError(f"Unpack {archive} and give its folder; only zip and tar files are read.")
    key = files.fingerprint([str(archive.resolve()), files.stamp(archive)])
    return _unpacked(files.cache_dir("archives") / key, str(archive), lambda _: archive)


def download(url: str, terms: str, allowed: bool) -> Path:
    """Unless `allowed`, only an earlier download will do."""

    def fetch(scratch: Path) -> Path:
        if not allowed:
            raise UatrError(
                f"{url} is not in the cache, or not whole. Add --config.data.download=True."
            )
        say(f"Downloading {url}\n{terms}")
        try:
            return Path(tfds.download.DownloadManager(download_dir=scratch).download(url))
        except Exception as error:  # TFDS and requests raise many kinds.
            cause = re.sub(r"\s+", " ", str(error))[:200]
            raise UatrError(
                f"Cannot download {url}: {cause}\nTry again, or fetch it yourself and give the "
                "file as --config.data.path."
            ) from error

    folder = files.cache_dir("archives") / files.fingerprint(url)
    if folder.exists() and not folder.with_suffix(".json").exists():
        _list_sizes(folder)  # Nothing shows that it is damaged, so it is not fetched again.
    return _unpacked(folder, url, fetch)
