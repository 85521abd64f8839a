"""Tables of named parts, whose options are their keyword-only arguments."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, Generic, TypeVar

import pydantic

from uatr_jax.errors import UatrError, unknown_choice

Part = TypeVar("Part")


class Section(pydantic.BaseModel):
    """Checked settings. Text from a command line is converted to each field's type."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown_choice("key", key, cls.model_fields))
        return values


SectionT = TypeVar("SectionT", bound=Section)


def validate(
    section: type[SectionT], values: Mapping[str, Any], prefix: str = "config"
) -> SectionT:
    try:
        return section.model_validate(values)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(str(step) for step in (prefix, *fault["loc"]) if step != "")
        if fault["type"] == "value_error":
            raise UatrError(f"{key}: {fault['ctx']['error']}".removeprefix(": ")) from None
        given = "" if fault["type"] == "missing" else f" (got {fault['input']!r})"
        raise UatrError(f"{key}: {fault['msg']}{given}.") from None


def _evaluated(parameter: inspect.Parameter, names: dict[str, Any]) -> inspect.Parameter:
    """An annotation may be text, and name what is imported only for a type checker."""
    if not isinstance(parameter.annotation, str):
        return parameter
    try:
        return parameter.replace(annotation=eval(parameter.annotation, names))
    except NameError:
        return parameter.replace(annotation=parameter.empty)


def parameters_of(part: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those of a function, or of a class's constructor, without `self`."""
    if isinstance(part, type):  # It would show the signature of its metaclass, in Flax.
        return parameters_of(part.__init__)[1:]  # type: ignore[misc]
    names = getattr(inspect.unwrap(getattr(part, "func", part)), "__globals__", {})
    return [_evaluated(one, names) for one in inspect.signature(part).parameters.values()]


class Registry(Generic[Part]):
    """The choices for one section of a config, such as `model`: classes or functions."""

    by_section: ClassVar[dict[str, "Registry[Any]"]] = {}

    def __init__(
        self, section: str, choices: dict[str, Any], supplied: Collection[str] = ("rngs",)
    ) -> None:
        """`supplied` are the arguments that the library passes, and that are never options."""
        self.section, self.choices, self.supplied = section, choices, supplied
        self.shipped = frozenset(choices)
        self.as_written: dict[str, Any] = {}
        """The user's own parts, before any was adapted to its contract."""
        Registry.by_section[section] = self

    def add(self, name: str, part: Any, written: Any = None) -> None:
        if name in self.shipped:
            raise UatrError(
                f"{name!r} is taken: uatr-jax has it for config.{self.section}. "
                "Choose another name."
            )
        self.choices[name], self.as_written[name] = part, written or part

    def lookup(self, name: str) -> Any:
        if name not in self.choices:
            raise UatrError(unknown_choice(f"{self.section}.name", name, self.choices))
        return self.choices[name]

    def options(self, name: str) -> dict[str, Any]:
        """The type and default of each option of a component. A required one has `...`."""
        return {
            parameter.name: (
                Any if parameter.annotation is parameter.empty else parameter.annotation,
                ... if parameter.default is parameter.empty else parameter.default,
            )
            for parameter in parameters_of(self.lookup(name))
            if parameter.kind is parameter.KEYWORD_ONLY and parameter.name not in self.supplied
        }

    def complete(self, name: str, /, **options: Any) -> dict[str, Any]:
        """Checks `options` and fills in the defaults, so that a stored run never relies on them."""
        schema = pydantic.create_model(name, __base__=Section, **self.options(name))
        return dict(validate(schema, options, f"config.{self.section}"))

    def bind(self, name: str, /, **options: Any) -> Callable[..., Part]:
        """The component with its options set, waiting for what the data decide."""
        checked = self.complete(name, **options)
        return functools.partial(self.choices[name], **checked)
