"""Config files, overrides from the command line, and the checked settings that they become."""

import ast
import contextlib
import math
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from ml_collections import ConfigDict, FieldReference
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from uatr_jax.errors import UatrError
from uatr_jax.registry import Section, validate

Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
# Paths are welcome in its place.
Text = Annotated[str, BeforeValidator(lambda text: str(text) if isinstance(text, Path) else text)]


def _several(items: object) -> object:
    if isinstance(items, str):
        return tuple(item.strip() for item in items.split(","))
    return (items,) if isinstance(items, int | float) else items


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
# The keys of `data` that divide the examples and do not change them.
SPLIT_KEYS = {
    *("split", "split_seed", "fractions", "folds", "fold"),
    *("train_share", "train_per_class"),
}


class DataSettings(Section):
    name: str = DEFAULT_DATASET
    path: Text = ""
    download: bool | Literal["earlier"] = False
    """Without a path. `earlier` takes what was downloaded before, and fetches nothing."""
    split: Text = "group"
    split_seed: Seed = 0
    fractions: tuple[float, float, float] = (0.8, 0.1, 0.1)
    folds: NonNegativeInt = 0
    fold: NonNegativeInt = 0
    clip_s: Annotated[float, Field(ge=0.1, le=60)] = 5.0
    channel: NonNegativeInt | None = None
    skip_unreadable: bool = False
    silence_db: PositiveFloat | None = None
    selection: Literal["all", "cnn_lstm", "shared_dates"] = "all"
    train_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    train_per_class: PositiveInt | None = None
    rename: dict[str, Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]] = Field(
        default={}
    )
    fleet: FleetSettings = FleetSettings()
    seabed: SeabedSettings = SeabedSettings()
    literal: bool = Field(default=False, exclude=True)
    """Takes headers, tables, boxes and pixels at face value. A run's manifest decides this."""

    def clip_samples(self, sample_rate: int) -> int:
        return round(self.clip_s * sample_rate)

    @model_validator(mode="after")
    def _check(self) -> Self:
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
        needed = {"cnn_lstm": "shipsear", "shared_dates": "deepship"}.get(self.selection, self.name)
        if self.name != needed:
            raise ValueError(f"selection={self.selection} needs name={needed}.")
        return self


class AugmentSettings(Section):
    """The most that an example is turned, in degrees, and the most of each side that is cut off."""

    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0
    crop: Fraction = 0.0
    flip: Literal["none", "horizontal", "both", "all"] = "none"
    """`all` also swaps rows and columns, which makes every quarter turn."""
    mixup: NonNegativeFloat = 0.0
    """The parameter of the beta distribution from which two examples' shares are drawn."""
    mask: Fraction = 0.0
    """The most of a map's height, and of its width, that a blank stripe hides."""
    channel_db: NonNegativeFloat = 0.0
    """The deviation of a random gain, and of a smooth random response over frequency."""
    noise_snr_db: tuple[float, float] | None = None
    """The range of levels at which a clip stands above an added background."""
    average_views: bool = False
    """Whether the finished model averages its logits over the flips that it was trained with."""

    @property
    def warps(self) -> bool:
        return bool(self.rotation or self.crop) or self.flip != "none"


class OptimizerSettings(Section):
    name: Literal["lion", "adam", "adamw"] = "lion"
    learning_rate: PositiveFloat = 4e-4
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup: Fraction = 0.0
    momentum: Fraction = 0.9
    weight_decay: NonNegativeFloat = 0.0
    epsilon: PositiveFloat = 1e-8
    """Adam's and AdamW's. Lion has none."""

    @field_validator("epsilon", mode="before")
    @classmethod
    def _none_leaves_it_out(cls, epsilon: object) -> object:
        return cls.model_fields["epsilon"].default if epsilon is None else epsilon


class TrainSettings(Section):
    epochs: PositiveInt
    batch_size: PositiveInt
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    deterministic: bool = False
    """Whether a GPU uses only kernels that repeat to the bit, and takes them untimed."""
    balance: Annotated[float, Field(ge=0, le=1)] = 0.0
    group_balance: Annotated[float, Field(ge=0, le=1)] = 0.0
    choose: Literal["best", "average"] = "best"
    choose_after: Fraction = 0.0
    start_from: Text = ""
    frozen: bool = False
    """Whether only the head is trained."""
    refit_at: tuple[Fraction, ...] = ()
    steps_per_call: PositiveInt | None = None
    feature_memory_gb: NonNegativeFloat | None = None
    """The most that features may take of each device's memory."""
    host_memory_gb: NonNegativeFloat | None = None
    """The most that they may take of the host's, if they do not fit the devices."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.frozen and not self.start_from:
            raise ValueError("frozen keeps the initial weights, so it needs start_from.")
        if self.choose == "average" and max(self.refit_at, default=0) > self.choose_after:
            raise ValueError(
                "weights cannot be averaged across an update of the grid. Set choose_after to "
                f"{max(self.refit_at)} or more, the last of refit_at."
            )
        return self


class TestSettings(Section):
    snr_db: Annotated[tuple[float, ...], BeforeValidator(_several)] = ()
    """The test part is also scored with white noise added at each of these ratios."""


class Settings(Section):
    """`frontend`, `model` and `loss` each hold a `name` and the options of what it names."""

    seed: Seed = 0
    data: DataSettings = DataSettings()
    frontend: dict[str, Any]
    augment: AugmentSettings = AugmentSettings()
    model: dict[str, Any]
    loss: dict[str, Any]
    optimizer: OptimizerSettings = OptimizerSettings()
    train: TrainSettings
    test: TestSettings = TestSettings()


def _square(size: object) -> object:
    return (size, size) if isinstance(size, int) else size


Side = Annotated[int, Field(ge=16, le=4096)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_square)]
Cue = Literal[
    "intensity",
    "highlight",
    "shadow",
    "deviation",
    "roughness",
    "gradient",
    "oblique",
    "ridge",
    "canny",
    "position",
]


class SceneSettings(Section):
    name: Literal["image"] = "image"
    image_size: Annotated[
        tuple[Annotated[int, Field(ge=32, le=1024, multiple_of=4)], ...],
        Field(min_length=2, max_length=2),
        BeforeValidator(_square),
    ] = (192, 192)


class FusionSettings(Section):
    name: Literal["pso_detector"]
    cues: Annotated[tuple[Cue, ...], Field(min_length=1), BeforeValidator(_several)] = get_args(Cue)
    weights: Literal["swarm", "equal"] = "swarm"
    most_boxes: Annotated[int, Field(ge=1, le=100)] = 8
    classifier: Text = ""
    compare: bool = True


class SwarmSettings(Section):
    """An epoch is one iteration of the swarm, and the batch is the most scenes that it sees."""

    epochs: PositiveInt = 100
    batch_size: PositiveInt = 600
    particles: Annotated[int, Field(ge=2, le=4096)] = 32
    neighbours: NonNegativeInt = 0
    inertia: tuple[NonNegativeFloat, NonNegativeFloat] = (0.9, 0.4)


class DetectorSettings(Section):
    seed: Seed = 0
    data: DataSettings = DataSettings()
    frontend: SceneSettings = SceneSettings()
    model: FusionSettings
    train: SwarmSettings = SwarmSettings()


def check(config: ConfigDict | Mapping[str, Any]) -> Settings | DetectorSettings:
    values = config.to_dict() if isinstance(config, ConfigDict) else config
    model = values.get("model")
    if isinstance(model, Mapping) and model.get("name") == "pso_detector":
        return validate(DetectorSettings, values)
    return validate(Settings, values)


def data_section(**recipe: Any) -> ConfigDict:
    """Every `data.*` key, at its default (simulated data, by group) unless `recipe` sets it."""
    return ConfigDict(DataSettings().model_dump() | recipe)


class _Lookup(NamedTuple):
    """What a `FieldReference` takes as its operation."""

    fn: Callable[..., Any]
    args: list[Any]


def _by_name(section: ConfigDict, usual: Any, exceptions: Mapping[str, Any]) -> FieldReference:
    lookup = _Lookup(
        lambda value, name: exceptions.get(name.partition("+")[0], value), [section.get_ref("name")]
    )
    return FieldReference(usual, op=lookup)


def by_dataset(config: ConfigDict, usual: Any, **exceptions: Any) -> FieldReference:
    """A value that follows `config.data.name` (the first, if merged) until it is itself set."""
    return _by_name(config.data, usual, exceptions)


def except_for(section: ConfigDict, value: Any, *names: str) -> FieldReference:
    """A value that is left out if `section.name` is changed to one of `names`, which lack it."""
    return _by_name(section, value, dict.fromkeys(names))


def _name_of(data: ConfigDict) -> FieldReference:
    if "name" not in data:
        with data.unlocked():
            data.name = DEFAULT_DATASET
    return data.get_ref("name")


class _Config(ConfigDict):
    """Values made by `by_dataset` follow the dataset even if `data` is replaced as a whole."""

    def __setitem__(self, key: str, value: Any) -> None:
        replaced = self.get(key) if key == "data" else None
        super().__setitem__(key, value)
        if isinstance(replaced, ConfigDict) and isinstance(self.data, ConfigDict):
            followed, name = _name_of(replaced), _name_of(self.data)
            if followed is not name:
                followed.set(name)


def _locate(path: Path) -> Path:
    """`path` itself, or the shipped config that `configs/NAME.py` means in any other folder."""
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    if path.is_file():
        return path
    if path.parent == Path("configs") and (folder / path.name).is_file():
        return folder / path.name
    shipped = ", ".join(f"configs/{file.name}" for file in sorted(folder.glob("*.py")))
    raise UatrError(f"There is no config file {path}. Shipped configs: {shipped}.")


def run_file(path: str | Path, function: str) -> Any:
    """Executes a config file, and gives what its `function` returns, or an empty dictionary."""
    file = _locate(Path(path).expanduser())
    try:
        return runpy.run_path(str(file)).get(function, dict)()
    except Exception as error:
        raise UatrError(f"{file} failed: {type(error).__name__}: {error}") from error


def load_config(path: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Runs a config file's `get_config()`, then sets dotted keys from values or their text."""
    config = run_file(path, "get_config")
    if not config or not isinstance(config, ConfigDict | Mapping):
        raise UatrError(f"{path} must define get_config(), returning a ConfigDict.")
    config = _Config(config)
    for key, text in (overrides or {}).items():
        _override(config, key, str(text))
    return config


def as_nested(overrides: Mapping[str, str]) -> dict[str, Any]:
    config = ConfigDict()
    for key, text in overrides.items():
        _override(config, key, text)
    return config.to_dict()


def _override(config: ConfigDict, key: str, text: str) -> None:
    *parents, last = key.split(".")
    section = config
    with config.unlocked(), config.ignore_type():  # `check` has the last word on both.
        for parent in parents:
            if parent not in section:
                section[parent] = ConfigDict()
            if not isinstance(section := section[parent], ConfigDict):
                raise UatrError(f"config.{key}: {parent!r} is a value, not a section.")
        value = text
        if (
            last not in ("path", "classifier", "start_from")
            and parents[-1:] != ["rename"]
            and not isinstance(section.get(last), str)
        ):
            with contextlib.suppress(ValueError, SyntaxError, TypeError):
                value = ast.literal_eval(text)
        section[last] = value
