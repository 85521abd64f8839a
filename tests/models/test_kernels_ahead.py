"""The second process that compiles a new installation's kernels."""

import itertools
import sys

import jax
import numpy as np
import pytest

from tests.models.checks import assert_close, needs_kernels, noise
from uatr_jax.ops import cpu, kept_programs, norm
from uatr_jax.ops.cpu import ahead
from uatr_jax.process import threads

pytestmark = needs_kernels
KERNEL = "layer_norm.forward"


@pytest.fixture
def as_installed(monkeypatch):
    assert cpu.signature()
    monkeypatch.setattr("uatr_jax.ops.cpu.compiling.has_empty_cache", lambda: True)
    monkeypatch.setattr(threads, "CORES", 2)
    monkeypatch.setattr(ahead, "_asked", [])


def layer_norm(x):
    return norm.layer_norm(1e-5, x, np.ones(x.shape[1], "f4"), np.zeros(x.shape[1], "f4"))


def address():
    from uatr_jax.ops.cpu import launch

    return int(launch._addresses[launch.KERNELS.index(KERNEL)])


def test_the_other_process_answers_and_ends_with_the_block(as_installed):
    with ahead.compiling_ahead():
        helper = ahead._helper
        ahead.wait_for_self_test_kernel()
        assert helper.poll() is None
    assert helper.poll() is not None


def test_a_program_has_its_kernels_even_if_the_other_process_fails(as_installed, monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    cpu.register([KERNEL])
    real, x = address(), noise(3, 13)
    with ahead.compiling_ahead():
        ahead.wait_for_self_test_kernel()
        program = kept_programs.compiled(jax.jit(layer_norm), (x,))
    assert KERNEL in ahead._asked
    assert address() == real
    assert_close(program(x), jax.nn.standardize(x, epsilon=1e-5))


def test_a_postponed_kernel_can_be_run_at_once(as_installed):
    cpu.register([KERNEL])
    real, x = address(), noise(3, 17)
    with ahead.compiling_ahead(), ahead.postponing():
        assert_close(layer_norm(x), jax.nn.standardize(x, epsilon=1e-5))
        assert address() != real


def test_a_factorys_kernels_keep_their_own_symbols_when_processes_count_alike(monkeypatch):
    from numba.core.bytecode import FunctionIdentity

    from uatr_jax.ops.cpu.simd import kernel

    def symbol_of_times(factor):
        monkeypatch.setattr(FunctionIdentity, "_unique_ids", itertools.count(10**6))
        times = kernel(lambda x: factor * x)
        times.compile("int64(int64)")
        [compiled] = times.overloads.values()
        return compiled.fndesc.mangled_name

    assert symbol_of_times(2) != symbol_of_times(3)
