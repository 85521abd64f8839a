"""examples/deepship_demon.py, on made-up spectra whose class is the place of one line."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from uatr_jax.reporting import run_report

EXAMPLE = Path(__file__).parents[1] / "examples/deepship_demon.py"


def test_the_network_and_the_trees_both_find_a_line_at_any_gain(tmp_path, monkeypatch):
    monkeypatch.setattr(run_report, "render", lambda *_: "")
    rng, is_tug = np.random.default_rng(0), np.arange(90) % 3 == 0
    spectra = rng.uniform(1, 1.2, (90, 70))
    spectra[np.arange(90), np.where(is_tug, 55, 20)] *= 5
    recordings = {
        "spectra": spectra * 10 ** rng.uniform(-5, 5, (90, 1)),
        "label": np.where(is_tug, "tug", "tanker"),
        "vessel": np.arange(90) % 45,
    }
    found = runpy.run_path(EXAMPLE)["cross_validate"](recordings, "group", tmp_path, draws=1)
    assert min(found["network"], found["extra trees"]) > 0.95
    assert found["largest class"] == pytest.approx(2 / 3)
