"""Traces a function, and runs it with chains of its equations replaced by faster operations."""

import collections
import contextvars
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
from jax.extend import core
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive

Found = TypeVar("Found")

_own_trace = contextvars.ContextVar[object]("own_trace", default=None)


class Chain:
    """Equations of which each is the only one to use the first result of the one before."""

    def __init__(self, head: JaxprEqn, sole_users: Mapping[Any, JaxprEqn], taken: set[int]) -> None:
        self.equations, self._sole_users, self._taken = [head], sole_users, taken

    @property
    def head(self) -> JaxprEqn:
        return self.equations[0]

    @property
    def result(self) -> Any:
        return self.equations[-1].outvars[0]

    def extend(self, recognise: Callable[[JaxprEqn, Any], Found | None]) -> Found | None:
        """Takes the next equation if `recognise(equation, result)` finds anything in it."""
        following = self._sole_users.get(self.result)
        if following is None or id(following) in self._taken:
            return None
        if (found := recognise(following, self.result)) is not None:
            self.equations.append(following)
        return found


@dataclasses.dataclass(frozen=True)
class Replacement:
    """`compute(*operands)` gives the results of a chain's last equation.

    The operands are the trace's variables, or trees of them.
    """

    compute: Callable[..., Any]
    operands: tuple[Any, ...]


Rule = Callable[[Chain], Replacement | None]


class _Inline(Primitive):
    """Evaluating an equation of this calls a function in its place."""

    multiple_results = True

    def bind(self, *leaves: Any, compute: Callable[..., Any], tree: Any) -> list[Any]:  # type: ignore[override]
        return jax.tree.leaves(compute(*jax.tree.unflatten(tree, leaves)))


_inline = _Inline("uatr_jax_inline")


def _sole_users(program: Jaxpr) -> dict[Any, JaxprEqn]:
    users = collections.defaultdict[Any, list[Any]](list)
    uses = [(operand, equation) for equation in program.eqns for operand in equation.invars]
    for operand, user in [*uses, *((result, None) for result in program.outvars)]:
        if not isinstance(operand, Literal):
            users[operand].append(user)
    return {operand: own[0] for operand, own in users.items() if len(own) == 1 and own[0]}


def _rewritten(program: Jaxpr, rules: Mapping[Primitive, Rule]) -> Jaxpr:
    sole_users, taken, replaced = _sole_users(program), set[int](), {}
    for head in program.eqns:
        if id(head) in taken or head.primitive not in rules:
            continue
        chain = Chain(head, sole_users, taken)
        if (replacement := rules[head.primitive](chain)) is None:
            continue
        taken.update(map(id, chain.equations))
        # In the last one's place, where every operand is ready.
        last, (leaves, tree) = chain.equations[-1], jax.tree.flatten(replacement.operands)
        params = {"compute": replacement.compute, "tree": tree}
        replaced[id(last)] = last.replace(primitive=_inline, invars=leaves, params=params)
    kept = [one for one in program.eqns if id(one) in replaced or id(one) not in taken]
    return program.replace(eqns=[replaced.get(id(one), one) for one in kept])


def _current_trace() -> object:
    return core.get_opaque_trace_state(convention="nnx")


def is_tracing() -> bool:
    """Whether an operation would now go straight into a trace that is to be rewritten.

    Inside a `scan`, `vmap` or other transformation of the traced function, it would not.
    """
    return _own_trace.get() == _current_trace()


def trace(function: Callable[[], Any], rules: Mapping[Primitive, Rule]) -> Callable[[], Any]:
    """Traces `function`, which may close over anything, and gives its rewritten equal."""
    outline: list[Any] = []

    def arrays_of_result() -> list[jax.Array]:
        token = _own_trace.set(_current_trace())
        try:
            leaves, tree = jax.tree.flatten(function())
        finally:
            _own_trace.reset(token)
        # None is never a leaf, so it can stand for the arrays.
        outline.extend([tree, [None if isinstance(leaf, jax.Array) else leaf for leaf in leaves]])
        return [leaf for leaf in leaves if isinstance(leaf, jax.Array)]

    traced = jax.make_jaxpr(arrays_of_result)()
    tree, constants = outline

    def run() -> Any:
        program = ClosedJaxpr(_rewritten(traced.jaxpr, rules), traced.consts)
        arrays = iter(core.jaxpr_as_fun(program)())
        return jax.tree.unflatten(tree, [next(arrays) if one is None else one for one in constants])

    return run
