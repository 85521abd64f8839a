"""What a recording's header says, checked against what its file holds.

A recorder writes the length last, so the length is wrong after a loss of power, and it wraps at
4 GiB. libsndfile believes it. Such a file is shown to libsndfile with a true header, and is never
itself changed.
"""

from typing import BinaryIO

from uatr_jax.io.headers import chunks, compressed
from uatr_jax.io.headers.repair import Repair, read_at


def find_repair(file: BinaryIO) -> Repair | None:
    """None unless the header would have libsndfile read more or less sound than there is."""
    magic = read_at(file, 0, 4)
    if magic in chunks.FORMS:
        return chunks.repair_chunks(file, magic)
    if magic == b".snd":
        return chunks.repair_au(file)
    if magic == b"fLaC":
        return compressed.repair_flac(file)
    return compressed.repair_mp3(file)
