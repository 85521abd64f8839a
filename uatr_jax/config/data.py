"""The `data.*` keys."""

import math
import re
from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from uatr_jax.config.fields import Seed, Text, several
from uatr_jax.config.registry import Section
from uatr_jax.errors import UatrError, unknown_choice
from uatr_jax.io.tables import label_cell, label_names


class FleetSettings(Section):
    """The simulated fleet: vessels a class, passes a vessel, and seconds a pass."""

    vessels: Annotated[int, Field(ge=1, le=1000)] = 36
    passes: Annotated[int, Field(ge=1, le=100)] = 2
    seconds: Annotated[float, Field(ge=1, le=600)] = 10.0
    seed: Seed = 0


class SeabedSettings(Section):
    """The simulated sonar scenes."""

    scenes: Annotated[int, Field(ge=1, le=99_999)] = 360
    seed: Seed = 0


DEFAULT_DATASET = "simulated"
ARRAYS = "arrays"
"""The `data.name` of a run on `Dataset.from_arrays`."""
NO_ANNOTATIONS = "none"
# The keys of `data` that divide the examples and do not change them.
SPLIT_KEYS = {"split", "split_seed", "fractions", "folds", "fold", "train_share", "train_per_class"}
SHORTEST_CLIP_S, LONGEST_CLIP_S = 0.1, 60

Medium = Literal["audio", "image", "features"]
Name = Annotated[str, Field(coerce_numbers_to_str=True)]
ClassName = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]


def _class_names(names: object) -> object:
    return () if names in ("", None) else several(names)


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(rf"not a regular expression, such as (\w+)_tile ({error})") from None
    return text


class DataSettings(Section):
    name: str = DEFAULT_DATASET
    title: Name = ""
    """What reports call the dataset, if not by its name."""
    path: Text = ""
    annotations: Text = ""
    """The recordings' tables, if they lie apart from them; or `none`, to pass tables over."""
    label_column: Name = ""
    """The heading of the labels in a CSV file or a Raven table, if it is not plain."""
    default_label: Name = ""
    """The class of the selections that have no label, which are otherwise left out."""
    skip_unreviewed: bool = False
    """Leaves out the recordings whose tables are still as a scan wrote them."""
    download: bool | Literal["earlier"] = False
    """Without a path. `earlier` takes what was downloaded before, and fetches nothing."""
    split: Text = "group"
    split_seed: Seed = 0
    fractions: tuple[float, float, float] = (0.8, 0.1, 0.1)
    folds: NonNegativeInt = 0
    fold: NonNegativeInt = 0
    clip_s: PositiveFloat = 5.0
    repeat_short: bool = True
    """Whether a sound that is shorter than a clip is repeated to fill one, or left out."""
    channel: NonNegativeInt | None = None
    skip_unreadable: bool = False
    silence_db: PositiveFloat | None = None
    selection: Literal["all", "cnn_lstm", "shared_dates"] = "all"
    train_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    train_per_class: PositiveInt | None = None
    rename: dict[str, ClassName] = Field(default={})
    ignore: Annotated[tuple[ClassName, ...], BeforeValidator(_class_names)] = ()
    """Classes to leave out, under their old names or their new ones."""
    multi_label: bool | Literal["auto"] = "auto"
    """Whether an example may have several classes. With False, those that do are left out."""
    background: Name = ""
    """The class of the time in an annotated recording that has no selection."""
    background_ratio: PositiveFloat = 3.0
    """The most clips of background, for each clip of the selections."""
    group_pattern: Annotated[str, AfterValidator(_pattern)] = ""
    """A regular expression that finds each file's group in its path."""
    fleet: FleetSettings = FleetSettings()
    seabed: SeabedSettings = SeabedSettings()
    literal: bool = False
    """Takes headers, tables, boxes and pixels at face value: nothing is repaired or inferred."""

    def clip_samples(self, sample_rate: int) -> int:
        return round(self.clip_s * sample_rate)

    def class_of(self, label: str) -> str | None:
        """The class of what has this label, or None if it is ignored."""
        renamed = self.rename.get(label, label)
        return None if label in self.ignore or renamed in self.ignore else renamed

    def names_in(self, label: str) -> list[str]:
        """The single names in a label such as `tug;ferry`."""
        if self.literal and self.multi_label is not True:
            return [label] if label else []
        return label_names(label)

    def cell_of(self, label: str) -> str | None:
        """`class_of`, for each name in a label. None if no name is left."""
        classes = filter(None, map(self.class_of, self.names_in(label)))
        return label_cell(name for one in classes for name in self.names_in(one)) or None

    def group_of(self, source: str) -> str:
        """What `group_pattern` captures in a path, or else all that it matches, if anything."""
        if not (match := re.search(self.group_pattern, source)):
            return ""
        return "/".join(filter(None, match.groups() or [match[0]])).strip()

    def check_class_names(self, labels: Collection[str]) -> None:
        """Refuses a name in `rename` or `ignore` that is of no class in data with these labels."""
        renamed = {*labels, *self.rename.values()}
        for key, names, known in ("rename", self.rename, labels), ("ignore", self.ignore, renamed):
            for name in sorted(set(names).difference(known)):
                raise UatrError(f"data.{key}: {unknown_choice('class', name, known)}")

    @model_validator(mode="after")
    def _check(self) -> Self:
        # The rows of an array are clips already, of whatever length.
        if self.name != ARRAYS and not SHORTEST_CLIP_S <= self.clip_s <= LONGEST_CLIP_S:
            raise ValueError(
                f"clip_s must be from {SHORTEST_CLIP_S} to {LONGEST_CLIP_S} seconds "
                f"(got {self.clip_s:g})."
            )
        if min(self.fractions) <= 0 or not math.isclose(sum(self.fractions), 1, abs_tol=0.011):
            raise ValueError(
                "fractions are the shares of train, validation and test, so must be above 0 and "
                f"add up to 1 (got {self.fractions}). For 80:20, use 0.72,0.08,0.2."
            )
        if self.folds == 1 or self.fold >= max(self.folds, 1):
            raise ValueError(
                "cross-validation needs folds of 2 or more, and a fold from 0 to folds - 1 "
                f"(got folds={self.folds}, fold={self.fold})."
            )
        if self.name == ARRAYS and self.group_pattern:
            raise ValueError("group_pattern is for files. Give Dataset.from_arrays its groups.")
        if self.annotations and self.name != "folder":
            raise ValueError("annotations label your own recordings, so they need name=folder.")
        needed = {"cnn_lstm": "shipsear", "shared_dates": "deepship"}.get(self.selection, self.name)
        if self.name != needed:
            raise ValueError(f"selection={self.selection} needs name={needed}.")
        return self
