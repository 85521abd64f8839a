"""Tables of named parts, whose options are the keyword-only arguments of their constructors."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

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


class Registry(Generic[Part]):
    """The choices for one section of a config, such as `model`."""

    def __init__(self, section: str, choices: dict[str, type[Part]]) -> None:
        self.section = section
        self.choices = choices
        self.shipped = frozenset(choices)

    def add(self, name: str, part: type[Part]) -> None:
        if name in self.shipped:
            raise UatrError(
                f"{name!r} is taken by a {self.section} of uatr-jax. Choose another name."
            )
        self.choices[name] = part

    def options(self, name: str) -> dict[str, Any]:
        """The type and default of each option of a part."""
        if name not in self.choices:
            raise UatrError(unknown_choice(f"{self.section}.name", name, self.choices))
        # The class itself would show the signature of its metaclass, in Flax.
        signature = inspect.signature(self.choices[name].__init__, eval_str=True)
        return {
            key: (
                Any if parameter.annotation is parameter.empty else parameter.annotation,
                parameter.default,
            )
            for key, parameter in signature.parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is not parameter.empty
        }

    def complete(self, name: str, /, **options: Any) -> dict[str, Any]:
        """Checks `options` and fills in the defaults, so that a stored run never relies on them."""
        schema = pydantic.create_model(name, __base__=Section, **self.options(name))
        return dict(validate(schema, options, f"config.{self.section}"))

    def bind(self, name: str, /, **options: Any) -> Callable[..., Part]:
        """The constructor with its options set, waiting for what the data decide."""
        checked = self.complete(name, **options)
        return functools.partial(self.choices[name], **checked)
