"""A cut or missing file in the cache is made again."""

import os

import numpy as np
import pytest

from tests.leaky import load_sounds
from tests.support import RATE, write_tones
from uatr_jax.config import DataSettings
from uatr_jax.data import loading


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def simulated_sounds(_):
    data = DataSettings(clip_s=1, fleet={"vessels": 1, "passes": 1, "seconds": 1})
    return loading.load(data, "audio", sample_rate=RATE)


def simulated_scenes(_):
    return loading.load(DataSettings(seabed={"scenes": 3}), "image", image_size=(8, 8))


@pytest.mark.parametrize("spoil", [cut, os.unlink])
@pytest.mark.parametrize("load", [load_sounds, simulated_sounds, simulated_scenes])
def test_the_data_are_the_same_after_any_cached_file_is_spoilt(tmp_path, monkeypatch, load, spoil):
    monkeypatch.setenv("UATR_JAX_CACHE", str(cache := tmp_path / "cache"))
    first = load(root := write_tones(tmp_path / "data", vessels=1))
    expected = first.read(first.examples.index)
    # One file of each kind, from each folder.
    kinds = {
        (path.parent, path.suffix[:4] if path.suffix != ".json" else path.name): path
        for path in sorted(cache.rglob("*"))
        if path.is_file() and path.stat().st_size
    }
    assert len(kinds) >= 8
    for path in kinds.values():
        spoil(path)
        again = load(root)
        assert again.examples.equals(first.examples), path
        np.testing.assert_array_equal(again.read(again.examples.index), expected)


def test_a_whole_cache_is_not_prepared_again(tmp_path, capsys):
    load_sounds(root := write_tones(tmp_path, vessels=2))
    capsys.readouterr()
    load_sounds(root)
    assert "Preparing" not in capsys.readouterr().err
