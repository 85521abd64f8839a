"""Sound, images and features that are given in memory, as inputs like any file."""

import itertools
import math
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from uatr_jax.errors import UatrError
from uatr_jax.inference.findings import Input
from uatr_jax.io.images import is_image_shape
from uatr_jax.process.console import say

# An axis that is longer than this is never taken for a recording's channels.
MOST_CHANNELS = 64
_SHAPES = {
    "audio": "Sound must be [samples], [samples, channels] or [channels, samples]",
    "image": "An image must be [height, width], or have 1, 3 or 4 channels last or first",
}


def is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def as_numpy(given: Any) -> np.ndarray:
    """Of a NumPy, JAX or PyTorch array, without a copy where it can be; or of nested lists."""
    if isinstance(given, jax.core.Tracer):
        raise UatrError("`predict` and `embed` cannot run under jit or grad. Use model(batch).")
    if hasattr(given, "detach"):
        tensor = given.detach().cpu()
        given = tensor.float() if tensor.is_floating_point() else tensor
    try:
        array = np.asarray(given)
    except ValueError:
        raise UatrError("The rows of an array must all have one length.") from None
    if array.dtype == jax.numpy.bfloat16:
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf" or not array.ndim:
        kind = f"an array of {array.dtype}" if array.ndim else f"type {type(given).__name__}"
        raise UatrError(f"Give paths, or arrays of real numbers, not {kind}.")
    return array


def _is_one_array(given: Any) -> bool:
    """As opposed to a collection of paths, arrays or images."""
    if isinstance(given, list | tuple):
        if given and isinstance(given[0], list | tuple):
            return _is_one_array(given[0]) and len(set(map(np.shape, given))) == 1
        return bool(given) and isinstance(given[0], numbers.Number)
    if hasattr(given, "__array__"):
        # NumPy and pandas can hold paths or arrays too.
        return getattr(getattr(given, "dtype", None), "kind", "f") not in "OUST"
    return not isinstance(given, Iterable) or isinstance(given, bytes | Mapping)


def paths_or_arrays(given: Any) -> tuple[list[Any], Any]:
    """One of the two is empty. An iterator of arrays is read no further than its first."""
    if is_path(given):
        return [given], ()
    if isinstance(given, Image.Image):
        return [], [given]
    if _is_one_array(given):
        return [], as_numpy(given)
    items = iter(given)
    if not (first := list(itertools.islice(items, 1))):
        raise UatrError("There is nothing to score: no path or array was given.")
    if not is_path(first[0]):
        return [], itertools.chain(first, items)
    paths = [*first, *items]
    if not all(map(is_path, paths)):
        raise UatrError("Give paths or arrays, not both in one call.")
    return paths, ()


def _is_batch_of_sound(array: np.ndarray, window_s: float, rate: int, channel: int | None) -> bool:
    if array.ndim != 2:
        return array.ndim == 3
    rows, columns = array.shape
    if channel is not None or columns <= MOST_CHANNELS:
        return False
    if rows == 2 and columns != round(window_s * rate):
        say("The two rows are taken as one recording's channels. For two recordings, give a list.")
        return False
    return True


def _is_batch_of_images(array: np.ndarray) -> bool:
    if array.ndim != 3:
        return array.ndim == 4
    if is_image_shape(array.shape):
        return False
    if len(array) == 3:
        say("The three planes are taken as one image's colours. For three images, give a list.")
        return False
    return True


def _refuse_shape(medium: str, array: np.ndarray) -> UatrError:
    return UatrError(f"{_SHAPES[medium]}, or a batch or list of such; not {list(array.shape)}.")


def _frames(array: np.ndarray) -> np.ndarray:
    """`[frames, channels]`, whichever way round they were given."""
    if array.ndim == 1:
        return array[:, None]
    if array.ndim != 2 or min(array.shape) > MOST_CHANNELS:
        raise _refuse_shape("audio", array)
    return array.T if len(array) < array.shape[1] and array.size else array


def _channels_last(array: np.ndarray) -> np.ndarray:
    if is_image_shape(array.shape):
        return array
    if array.ndim == 3 and is_image_shape((*array.shape[1:], len(array))):
        return np.moveaxis(array, 0, 2)
    raise _refuse_shape("image", array)


def _named(examples: Iterable[Any], sample_rate: int | None = None) -> Iterator[Input]:
    for index, example in enumerate(examples):
        name = Path(f"array[{index}]")
        yield Input(name, name, example, sample_rate)


def _each(given: Any) -> Iterator[Any]:
    if isinstance(given, np.ndarray) and not len(given):
        raise UatrError("There is nothing to score: the batch is empty.")
    for item in given:
        if is_path(item):
            raise UatrError("Give paths or arrays, not both in one call.")
        yield item


def sounds(given: Any, sample_rate: Any, window_s: float, channel: int | None) -> Iterator[Input]:
    if sample_rate is None:
        raise UatrError("An array of sound needs its rate in Hz, such as sample_rate=48_000.")
    is_number = isinstance(sample_rate, numbers.Real) and math.isfinite(sample_rate)
    if not is_number or sample_rate != int(sample_rate) or not 100 <= sample_rate <= 10_000_000:
        raise UatrError(
            f"sample_rate must be a whole number of Hz from 100 to 10,000,000, not {sample_rate!r}."
        )
    rate = int(sample_rate)
    if isinstance(given, np.ndarray) and not _is_batch_of_sound(given, window_s, rate, channel):
        given = [given]
    return _named((_frames(as_numpy(one)) for one in _each(given)), rate)


def pictures(given: Any) -> Iterator[Input]:
    if isinstance(given, np.ndarray) and not _is_batch_of_images(given):
        given = [given]
    return _named(
        one if isinstance(one, Image.Image) else _channels_last(as_numpy(one))
        for one in _each(given)
    )


def features(given: Any, shape: tuple[int, ...]) -> Iterator[Input]:
    def checked(example: Any) -> np.ndarray:
        if (array := as_numpy(example)).shape != shape:
            raise UatrError(
                f"This run takes arrays of shape {list(shape)}, as it was trained on, or a batch "
                f"or list of such; not {list(array.shape)}."
            )
        return array

    if isinstance(given, np.ndarray) and given.shape[1:] != shape:
        given = [given]
    return _named(map(checked, _each(given)))
