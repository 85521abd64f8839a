"""A fingerprint of the code of a component that a user has registered, which a run does not hold.

It covers the part, and the user's functions, classes and constants that it names. Comments,
docstrings, layout and the rest of the file, such as `get_config`, have no part in it.
"""

import ast
import dis
import functools
import inspect
import sysconfig
import textwrap
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uatr_jax.io import files

_LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_OURS = [Path(__file__).parents[2] / package for package in ("uatr_jax", "tfds_builders")]


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | str | None)


def _statements(function: types.FunctionType) -> str:
    try:
        source = textwrap.dedent(inspect.getsource(function))
    except OSError:  # Generated, as a dataclass's methods are.
        return ""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # A lambda within a longer statement.
        return source
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree)


def _loaded(code: types.CodeType, *kinds: str) -> Iterator[str]:
    """The names that instructions of these kinds look up, in nested functions too."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in kinds)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _loaded(inner, *kinds)


class _Reader:
    def __init__(self, part: Any) -> None:
        while isinstance(part, functools.partial):
            part = part.func
        self._package = part.__module__.partition(".")[0]
        self._met: set[int] = set()

    def _is_own(self, value: Any) -> bool:
        """Whether it is in the component's own package, or in no installed one."""
        module = inspect.getmodule(value)
        name = module.__name__ if module else value.__module__ or ""
        if name.partition(".")[0] == self._package:
            return True
        file = getattr(module, "__file__", None)
        return bool(file) and not any(map(Path(str(file)).is_relative_to, _LIBRARIES + _OURS))

    def read(self, value: Any) -> Iterator[str]:
        if _is_constant(value):
            yield repr(value)
        elif isinstance(value, property):
            yield from self.read(value.fget)
        elif isinstance(value, functools.partial):
            for part in (value.func, *value.args, *value.keywords.values()):
                yield from self.read(part)
        elif id(value) not in self._met and callable(value):
            self._met.add(id(value))
            if inspect.isclass(value):
                yield from self._read_class(value)
            elif inspect.isfunction(bare := inspect.unwrap(value)) and self._is_own(bare):
                yield from self._read_function(bare)

    def _read_class(self, kind: type) -> Iterator[str]:
        for base in filter(self._is_own, kind.__mro__):
            for name, member in sorted(vars(base).items()):
                # Python and Flax add attributes of their own, which differ between versions.
                if not name.startswith("_") or inspect.isfunction(member):
                    yield from self.read(getattr(member, "__func__", member))

    def _read_function(self, function: types.FunctionType) -> Iterator[str]:
        if not (statements := _statements(function)):
            return
        yield statements
        names = sorted(set(_loaded(function.__code__, "LOAD_GLOBAL")))
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        attributes = sorted(set(_loaded(function.__code__, "LOAD_ATTR", "LOAD_METHOD")))
        for module in filter(self._is_own, filter(inspect.ismodule, list(used))):
            used += [vars(module)[name] for name in attributes if name in vars(module)]
        used += [cell.cell_contents for cell in function.__closure__ or ()]
        for value in used:
            yield from self.read(value)


def fingerprint(part: Any) -> str:
    return files.fingerprint(list(_Reader(part).read(part)))
