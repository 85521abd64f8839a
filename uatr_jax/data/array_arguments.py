"""Checks what `Dataset.from_arrays` is given, and brings it to NumPy without copying it."""

from collections.abc import Sized
from numbers import Real
from typing import Any, get_args

import numpy as np
import pandas as pd

from uatr_jax.config.data import Medium
from uatr_jax.data import label_sets
from uatr_jax.errors import UatrError, unknown_choice
from uatr_jax.frontends.base import HIGHEST_RATE, LOWEST_RATE
from uatr_jax.io import images, tables
from uatr_jax.process.console import count

FEWEST_SAMPLES = 64


def _from_torch(values: Any) -> Any:
    """A tensor may be on a device, be part of a graph, or be of a type that NumPy lacks."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return values.float() if "bfloat16" in str(values.dtype) else values


def as_inputs(inputs: Any) -> np.ndarray:
    if isinstance(inputs, pd.Series):
        inputs = inputs.tolist()
    if isinstance(inputs, np.ndarray) and inputs.dtype == object:
        inputs = inputs.tolist()
    try:
        if isinstance(inputs, list | tuple):
            inputs = [np.asarray(_from_torch(row)) for row in inputs]
            _refuse_ragged(inputs)
        array = np.asarray(_from_torch(inputs))
        if array.dtype.kind in "OV":  # A table with columns of several types, or bfloat16.
            array = array.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise UatrError(f"inputs must be an array of numbers ({error}).") from None
    if array.dtype.kind == "c":
        raise UatrError("inputs are complex. Give their magnitudes, or each part as a channel.")
    if array.dtype.kind not in "biuf":
        raise UatrError(
            "inputs must be numbers, not text. For files, list their paths and labels in a CSV "
            "file, and set config.data.name='folder' and config.data.path."
        )
    if not 2 <= array.ndim <= 4 or not array.size:
        raise UatrError(
            "inputs need a row for each example, and from one to three more axes, none of them "
            f"empty (got shape {array.shape})."
        )
    return array


def _refuse_ragged(rows: list[np.ndarray]) -> None:
    for number, row in enumerate(rows):
        if row.shape != rows[0].shape:
            raise UatrError(
                f"Every row of inputs needs one shape, but row 0 has {rows[0].shape} and row "
                f"{number} has {row.shape}. Cut or resize them, or train from files, which may "
                "be of any length or size."
            )


def as_waveforms(inputs: np.ndarray, sample_rate: Any) -> tuple[np.ndarray, int]:
    """`[rows, samples]`, and their rate."""
    if not isinstance(sample_rate, Real):
        sample_rate = np.asarray(sample_rate).tolist()  # As an .npz file gives it.
    known = isinstance(sample_rate, Real) and LOWEST_RATE <= float(sample_rate) <= HIGHEST_RATE
    if not known or sample_rate % 1:
        raise UatrError(
            f"Waveforms need sample_rate, a whole number of hertz from {LOWEST_RATE:,} to "
            f"{HIGHEST_RATE:,} (got {sample_rate!r:.40}). Without it, rows are ready features."
        )
    waves = inputs.squeeze(tuple(axis for axis in range(1, inputs.ndim) if inputs.shape[axis] == 1))
    if waves.ndim != 2 or waves.shape[1] < FEWEST_SAMPLES:
        raise UatrError(
            f"With sample_rate, inputs are [rows, samples] of one channel and {FEWEST_SAMPLES} "
            f"samples or more (got shape {inputs.shape}). Mix the channels, or leave sample_rate "
            "out to take the rows as ready features."
        )
    return waves, int(sample_rate)


def check_medium(medium: Any, shape: tuple[int, ...], sample_rate: Any) -> None:
    """`shape` is of one example."""
    if medium not in (None, *get_args(Medium)):
        raise UatrError(unknown_choice("medium", medium, get_args(Medium)))
    if sample_rate is not None:
        if medium not in (None, "audio"):
            raise UatrError(f"sample_rate is for waveforms, not for medium={medium!r}.")
        return
    if medium != "features" and len(shape) == 3 and shape[0] in (1, 3) and shape[2] > 4:
        raise UatrError(
            f"Examples of shape {shape} seem to have their channels first, and networks take them "
            "last: give np.moveaxis(inputs, 1, -1). If they are last, pass medium='features'."
        )
    if medium == "image" and not images.is_image_shape(shape):
        raise UatrError(
            f"An image is [height, width], with or without 1, 3 or 4 channels last (got {shape})."
        )


def _name(value: Any) -> str:
    value = value.item() if hasattr(value, "item") and np.ndim(value) == 0 else value
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return tables.tidy(str(value))


def _column(values: Any, what: str, rows: int) -> tuple[np.ndarray, list[Any]]:
    """Each row's place among the distinct values, which is -1 where it has none."""
    if isinstance(values, str | dict | set) or not isinstance(values, Sized):
        raise UatrError(f"{what} must be a sequence, with one for each row (got {values!r:.40}).")
    array = np.asarray(_from_torch(values), object if isinstance(values, list | tuple) else None)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    nested = array.dtype == object and any(isinstance(one, list | np.ndarray) for one in array.flat)
    if array.ndim != 1 or nested:
        remedy = " If they are one-hot, give labels.argmax(1)." if what == "labels" else ""
        raise UatrError(f"{what} must have one value for each row, not several.{remedy}")
    if len(array) != rows:
        raise UatrError(f"inputs have {count(rows, 'row')}, but there are {len(array):,} {what}.")
    places, distinct = pd.Series(array).factorize()
    return places, distinct.tolist()


def _as_cells(labels: Any) -> Any:
    """Lists of names, or a 0 and a 1 for each class, become cells such as `ferry;tug`."""
    if isinstance(labels, list | tuple | pd.Series):
        rows = [row if isinstance(row, list | tuple | set) else [row] for row in labels]
        are_names = all(isinstance(name, str) for row in rows for name in row)
        if are_names and any(len(row) != 1 for row in rows):
            return [tables.label_cell(row) for row in rows]
        if len({len(row) for row in rows}) > 1:
            return [tables.label_cell(map(_name, row)) for row in rows]
    matrix = np.asarray(_from_torch(labels), object if isinstance(labels, list | tuple) else None)
    if matrix.ndim != 2 or not np.isin(matrix, (0, 1)).all() or (matrix.sum(1) <= 1).all():
        return labels
    names = labels.columns if isinstance(labels, pd.DataFrame) else range(matrix.shape[1])
    return label_sets.as_cells(matrix.astype(bool), list(map(_name, names)))


def as_labels(labels: Any, rows: int) -> tuple[list[tuple[str, ...]], list[str]]:
    """Each row's classes, and all of them: in the order of their categories, numbers or names."""
    places, distinct = _column(_as_cells(labels), "labels", rows)
    for value in distinct:
        if isinstance(value, float) and not value.is_integer():
            raise UatrError(f"labels must be names or whole numbers, of classes (got {value:g}).")
    sets = [tuple(sorted(set(tables.label_names(_name(value))))) for value in distinct]
    named = [sets[place] if place >= 0 else () for place in places]
    if blank := [row for row, own in enumerate(named) if not own]:
        raise UatrError(
            f"No label is given for {count(len(blank), 'row')}, such as {blank[0]}. If nothing is "
            "there, give that a class of its own, such as background."
        )
    names = {name for own in sets for name in own}
    in_order = sorted(names)
    if isinstance(dtype := getattr(labels, "dtype", None), pd.CategoricalDtype):
        in_order = [*map(_name, dtype.categories), *in_order]
    elif all(name.removeprefix("-").isdecimal() for name in names):
        in_order.sort(key=int)
    classes = [name for name in dict.fromkeys(in_order) if name in names]
    if len(classes) < 2:
        raise UatrError(f"A dataset needs two classes or more, but every label is {classes[0]!r}.")
    return named, classes


def as_groups(groups: Any, rows: int) -> list[tuple[str, ...]]:
    """Each row's group, or none where it is missing. Names are read as a CSV file's are."""
    if groups is None:
        return [()] * rows
    places, distinct = _column(groups, "groups", rows)
    spellings = tables.Spellings(tables.group_key)
    given = [
        () if name.casefold() in tables.NO_GROUP else (spellings.of(name),)
        for name in map(_name, distinct)
    ]
    return [given[place] if place >= 0 else () for place in places]
