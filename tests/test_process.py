import json
import os
import platform
import subprocess
import sys

import jax
import pytest

from tests.support import small_config
from uatr_jax import runtime
from uatr_jax.io import files

CONFIG = """
from uatr_jax.sweeps import Variant

def get_config():
    return {config!r}

def get_sweeps():
    return {{"one": [Variant("only")]}}
"""
# Those that this process's own imports may have set, and which a fresh one must lack.
INHERITED = ("KMP_", "CRC32C_", "ORT_", "HF_HUB_DISABLE_")


def test_importing_or_calling_the_library_leaves_the_process_as_it_was(audio_run, tmp_path):
    data, file = audio_run.parent / "data", tmp_path / "config.py"
    file.write_text(CONFIG.format(config=small_config(data, train__epochs=1).to_dict()))
    fresh = {name: value for name, value in os.environ.items() if not name.startswith(INHERITED)}
    command = [sys.executable, "-m", "tests.process_snapshot", file, data, tmp_path]
    changes = json.loads(subprocess.check_output(command, env=fresh))
    tuned = changes.pop("tune_process", {})
    assert changes == {}
    if platform.libc_ver()[0] == "glibc":
        assert tuned.keys() == {"allocator", "flag jax_cpu_enable_async_dispatch"}


def test_a_call_caches_compilations_until_the_outermost_one_ends_even_by_an_error():
    def folder():
        return jax.config.values["jax_compilation_cache_dir"]

    with pytest.raises(KeyboardInterrupt), runtime.library_call():
        with runtime.library_call():
            pass
        assert folder() == str(files.cache_dir("xla"))
        raise KeyboardInterrupt
    assert folder() is None
