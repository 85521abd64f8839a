"""Tables of functions in Optax's manner, whose options need not be keyword-only."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from uatr_jax.config.registry import Registry, parameters_of

Factory = Callable[..., Any]

_PLAIN = bool | int | float | str | tuple | None


@functools.cache
def arguments_of(factory: Factory) -> dict[str, inspect.Parameter]:
    return {
        parameter.name: parameter
        for parameter in parameters_of(factory)
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def is_of_optax(factory: Factory) -> bool:
    return getattr(factory, "func", factory).__module__.startswith("optax.")


def _type_of(parameter: inspect.Parameter, of_optax: bool) -> Any:
    """Optax's annotations allow any array, so there the default tells the type."""
    if not of_optax and parameter.annotation is not parameter.empty:
        return parameter.annotation
    kind = type(parameter.default)
    return {bool: bool, int: int | float, float: float, str: str}.get(kind, Any)


class Factories(Registry[Any]):
    def is_supplied(self, factory: Factory, argument: str) -> bool:
        return argument in self.supplied

    def options(self, name: str) -> dict[str, Any]:
        """Those that a config can hold, which a function or a number type is not."""
        factory = self.lookup(name)
        of_optax = is_of_optax(factory)
        return {
            key: (_type_of(one, of_optax), ... if one.default is one.empty else one.default)
            for key, one in arguments_of(factory).items()
            if not self.is_supplied(factory, key)
            and (one.default is one.empty or isinstance(one.default, _PLAIN))
        }
