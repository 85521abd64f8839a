"""A command's compiled step is loaded without tracing, and never after anything has changed."""

import importlib
import sys
import time

import jax
import numpy as np
import pytest

from uatr_jax import runtime
from uatr_jax.ops import kept_programs


class Command:
    """Compiles as a new command would, whose config file imports a module of the user's."""

    def __init__(self, folder, monkeypatch):
        self.config, self.module = folder / "config.py", folder / "users_own.py"
        self.config.write_text("import users_own")
        self.module.write_text("FACTOR = 2")
        self.recipe, self.x, self.cache = ["double"], np.ones(3, np.float32), folder / "cache"
        monkeypatch.setenv("UATR_JAX_CACHE", str(self.cache))
        monkeypatch.setattr(kept_programs, "_command", None)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        monkeypatch.syspath_prepend(folder)

    def is_traced(self, meanwhile=lambda: None):
        time.sleep(0.02)  # File times are coarser than the clock.
        kept_programs.keep_for_command(self.config, time.time_ns())
        factor, traces = importlib.import_module("users_own").FACTOR, []
        meanwhile()

        def function(tree):
            traces.append(tree)
            return {"y": factor * tree["x"]}

        try:
            program = kept_programs.compiled(jax.jit(function), ({"x": self.x},), self.recipe)
        finally:
            del sys.modules["users_own"]
        np.testing.assert_array_equal(program({"x": self.x})["y"], factor * self.x)
        return bool(traces)


@pytest.fixture
def command(tmp_path, monkeypatch):
    command = Command(tmp_path, monkeypatch)
    with runtime.library_call():  # So that a program can also come from XLA's cache.
        yield command


def import_another_module(command, patch):
    (file := command.config.with_name("patches.py")).touch()
    patch.setitem(sys.modules, "patches", module := type(sys)("patches"))
    module.__file__ = str(file)


CHANGES = {
    "module": lambda command, _: command.module.write_text("FACTOR = 3"),
    "config": lambda command, _: command.config.write_text("import users_own # edited"),
    "another module": import_another_module,
    "shape": lambda command, patch: patch.setattr(command, "x", np.ones(4, np.float32)),
    "environment": lambda _, patch: patch.setenv("USERS_OWN_SWITCH", "1"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_program_is_traced_again_only_after_a_change(change, command, monkeypatch):
    traced = []
    for attempt in range(3):  # From one line, since a traced program names its callers.
        if attempt == 1:
            CHANGES[change](command, monkeypatch)
        traced.append(command.is_traced())
    assert traced == [True, True, False]


def test_code_that_is_edited_while_a_command_runs_is_not_taken_for_what_ran(command):
    def edit():
        time.sleep(0.02)
        command.module.write_text("FACTOR = 3")

    assert [command.is_traced(meanwhile=edit), command.is_traced()] == [True, True]


def test_a_damaged_file_is_not_run(command):
    command.is_traced()
    [file] = command.cache.glob("programs/*")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    assert command.is_traced()


def test_a_program_is_traced_for_other_settings(command):
    command.is_traced()
    command.recipe.append("twice")
    assert command.is_traced()


def test_nothing_is_kept_without_a_recipe_or_outside_a_command(command, monkeypatch):
    kept_programs.compiled(jax.jit(lambda x: -x), (command.x,), ["negative"])
    command.recipe = None
    assert command.is_traced()
    assert not list(command.cache.glob("programs/*"))
