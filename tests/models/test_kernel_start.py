"""Whether the kernels run: the switch, the self-test, XLA's structures and Numba's cache."""

import ctypes
import functools
import importlib.util
import os
import subprocess
import sys

import jax
import numba
import numpy as np
import pytest
from llvmlite import binding

from tests.models.checks import assert_close, calls_kernels, needs_kernels, noise
from uatr_jax import UatrError
from uatr_jax.ops import cpu, norm

pytestmark = needs_kernels


@pytest.fixture
def as_at_start(monkeypatch):
    """Forgets what the process has chosen, once its kernels have their width."""
    assert cpu.signature()
    for name in ("signature", "instruction_set"):
        monkeypatch.setattr(cpu, name, functools.cache(getattr(cpu, name).__wrapped__))


def layer_norm(x):
    return norm.layer_norm(1e-5, x, np.ones(8, np.float32), np.zeros(8, np.float32))


def assert_falls_back(capsys, cause):
    x = noise(4, 8)
    assert not calls_kernels(layer_norm, x)
    assert_close(layer_norm(x), jax.nn.standardize(x, epsilon=1e-5))
    [notice] = capsys.readouterr().err.splitlines()
    assert cause in notice and "plain JAX" in notice and "UATR_JAX_KERNELS=off" in notice


@pytest.mark.parametrize(
    ("value", "expected"), [("", "avx512f"), ("auto", "avx512f"), ("AVX2 ", "avx2"), ("off", "")]
)
def test_the_switch_caps_the_vectors(value, expected, monkeypatch, capsys, as_at_start):
    features = dict.fromkeys(["avx512f", "avx2", "fma"], True)
    monkeypatch.setattr(binding, "get_host_cpu_features", lambda: features)
    monkeypatch.setenv("UATR_JAX_KERNELS", value)
    if expected == "avx512f" and "+avx512bf16" in cpu.kernels("simd").TARGET_FEATURES:
        expected = "avx512bf16"
    assert cpu.signature() == expected
    assert calls_kernels(layer_norm, noise(4, 8)) == bool(expected)
    assert not capsys.readouterr().err


def test_a_mistyped_switch_is_refused_with_the_choices(monkeypatch, as_at_start):
    monkeypatch.setenv("UATR_JAX_KERNELS", "of")
    with pytest.raises(UatrError, match=r"UATR_JAX_KERNELS value 'of'.*Choices: auto, avx2, off"):
        layer_norm(noise(4, 8))


def test_the_self_test_passes_in_the_middle_of_a_trace(as_at_start, capsys):
    assert calls_kernels(jax.vmap(jax.grad(lambda x: layer_norm(x).sum())), noise(2, 4, 8))
    assert not capsys.readouterr().err


def test_a_kernel_that_computes_wrongly_is_not_used(monkeypatch, capsys, as_at_start):
    from uatr_jax.ops.cpu import launch

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    def idle(frame, task):
        pass

    def register(name):
        launch._addresses[launch.KERNELS.index(name)] = ctypes.cast(idle, ctypes.c_void_p).value

    addresses = launch._addresses.copy()
    monkeypatch.setattr(launch, "register", register)
    # Results are written over whatever was there, which must not be the last trial's.
    monkeypatch.setattr(np.random, "default_rng", lambda _: np.random.Generator(np.random.PCG64(1)))
    try:
        assert_falls_back(capsys, "wrong result")
    finally:
        launch._addresses[:] = addresses


def test_numba_without_its_compiler_takes_the_plain_path(tmp_path):
    program = (
        "import numpy as np; from uatr_jax.ops.norm import layer_norm; x = np.float32([1, 3]);"
        "print(layer_norm(0, x[None], x / x, 0 * x).round(3))"
    )
    settings = {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True
    )
    assert done.stdout == "[[-1.  1.]]\n"
    assert "NUMBA_DISABLE_JIT is set. Using plain JAX" in done.stderr


def test_a_target_without_avx2_takes_the_plain_path(monkeypatch, capsys, as_at_start):
    monkeypatch.setattr("uatr_jax.ops.cpu.simd.TARGET_FEATURES", {"+sse2"})
    assert_falls_back(capsys, "without AVX2")


def call_frame():
    """The structures of a call of no tasks, with their sizes in bytes as c_api.h gives them."""
    header = np.zeros(8, np.int32)
    buffer, api, frame = np.zeros(6, np.int64), np.zeros(24, np.int64), np.zeros(22, np.int64)
    operands = np.array([buffer.ctypes.data])
    buffer[[0, 3]] = 48, header.ctypes.data
    api[[0, 2, 4]] = 192, 24, 3 << 32
    frame[[0, 2, 5, 9, 10]] = 168, api.ctypes.data, 40, operands.ctypes.data, 40
    return {"frame": frame, "api": api, "buffer": buffer, "kept alive": (header, operands)}


@pytest.mark.parametrize(
    ("structure", "word", "value", "runs"),
    [
        ("frame", 0, 168, True),
        ("frame", 0, 200, True),  # Fields added at the end do no harm.
        ("api", 0, 300, True),
        ("frame", 0, 112, False),
        ("frame", 5, 48, False),  # A longer list of operands would move the results.
        ("frame", 10, 48, False),
        ("api", 0, 144, False),
        ("api", 2, 32, False),
        ("api", 4, 1, False),  # Version 1.0.
        ("buffer", 0, 24, False),
    ],
)
def test_the_handler_runs_nothing_on_structures_of_unknown_sizes(
    structure, word, value, runs, capsys, as_at_start
):
    from uatr_jax.ops.cpu import launch

    calls, parts = [], call_frame()
    noting = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(lambda *_: calls.append(1))
    parts[structure][word] = value
    real, launch._addresses[0] = launch._addresses[0], ctypes.cast(noting, ctypes.c_void_p).value
    try:
        launch._handler()(parts["frame"].ctypes.data_as(ctypes.POINTER(ctypes.c_int64)))
        assert bool(calls) == runs
        if not runs:
            assert_falls_back(capsys, "lays out its foreign calls in an unknown way")
    finally:
        launch._addresses[0], launch._refused[0] = real, 0


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Compiles a function of a small installation as a new process would."""
    from uatr_jax.ops.cpu.compiling import compiled

    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (source := tmp_path / "loops.py").write_text("def twice(x):\n    return 2 * x\n")

    def load():
        spec = importlib.util.spec_from_file_location("loops", source)
        monkeypatch.setitem(sys.modules, "loops", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        function = compiled(module.twice, numba.int64(numba.int64))
        assert function.ctypes(21) == 42
        return function

    return load


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", ["cut", "empty", "missing"])
def test_a_damaged_file_in_numbas_cache_is_made_again(suffix, damage, load, tmp_path):
    load()
    [file] = tmp_path.rglob(f"*.{suffix}")
    if damage == "missing":
        file.unlink()
    else:
        os.truncate(file, file.stat().st_size // 2 if damage == "cut" else 0)
    assert [load().cache_hits for _ in range(2)] == [0, 1]


@pytest.mark.parametrize("own_cache_works", [True, False])
def test_an_installation_that_cannot_be_written_still_compiles(
    own_cache_works, load, tmp_path, monkeypatch
):
    # No folder can be made where a file is, even by root.
    (blocked := tmp_path / "__pycache__").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
    monkeypatch.setenv("UATR_JAX_CACHE", str(tmp_path / "ours" if own_cache_works else blocked))
    assert [load().cache_hits for _ in range(2)] == [0, own_cache_works]


def test_each_vector_width_has_its_own_place_in_numbas_cache(load, monkeypatch):
    from uatr_jax.ops.cpu import compiling

    monkeypatch.setattr(compiling, "_version", compiling._version.__wrapped__)
    hits = []
    for width in ("avx2", "avx512f", "avx2"):
        monkeypatch.setattr(compiling, "instruction_set", lambda width=width: width)
        hits.append(load().cache_hits)
    assert hits == [0, 0, 1]


def test_the_cache_is_empty_until_it_has_more_than_the_self_test_needs(tmp_path, monkeypatch):
    from uatr_jax.ops.cpu import compiling, ffi, join

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compiling._compiled.__wrapped__(ffi.assist, numba.none(ffi.WORDS))
    assert compiling.has_empty_cache()
    compiling._compiled.__wrapped__(join.copy_pieces, numba.none(ffi.WORDS, numba.int64))
    assert not compiling.has_empty_cache()
    monkeypatch.setattr(compiling, "_version", lambda: "later")
    assert compiling.has_empty_cache()
