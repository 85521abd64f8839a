"""Scanning, correcting the Raven tables, training from them and scanning again."""

import numpy as np
import pandas as pd
import pytest
import soundfile

import uatr_jax
from tests.support import RATE, small_config
from uatr_jax.inference.extras import Extras
from uatr_jax.inference.scan import scan

SECONDS, BEGIN, END = 2, "Begin Time (s)", "End Time (s)"
# The first model has never heard the middle tone.
HEARD = {"high": 2500, "low": 625, "middle": 1300}


def record(path, seed):
    """Each sound in turn. Its pitch differs a little, or the files would be taken for pieces."""
    rng, time = np.random.default_rng(seed), np.arange(SECONDS * RATE) / RATE
    tones = np.concatenate([np.sin(2 * np.pi * (hz + 7 * seed) * time) for hz in HEARD.values()])
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, 0.1 * tones + 0.05 * rng.standard_normal(len(tones)), RATE)


def raven_tables(run, recordings, folder):
    model = uatr_jax.load(run)
    scan(model, [recordings], folder / "scan.csv", model.options(hop_s=0.25), Extras(folder), False)
    return sorted(folder.glob("*.selections.txt"))


def test_a_corrected_scan_teaches_the_next_model_a_new_class(audio_run, tmp_path):
    for seed in range(5):
        record(tmp_path / f"recordings/day {seed}.wav", seed)
    for path in raven_tables(audio_run, tmp_path / "recordings", tmp_path / "first"):
        table = pd.read_table(path)
        assert "middle" not in set(table["Annotation"])
        table = table[table[BEGIN] < 3].assign(**{END: table[END].clip(upper=4)})
        added = table.iloc[-1].to_dict() | {"Selection": 99, BEGIN: 4, END: 6}
        corrected = pd.concat([table, pd.DataFrame([added | {"Annotation": "middle"}])])
        corrected.to_csv(path, sep="\t", index=False, lineterminator="\r\n")

    config = small_config(
        tmp_path / "recordings",
        data__annotations=tmp_path / "first",
        data__split="recording",
        train__epochs=20,
    )
    result = uatr_jax.train_and_evaluate(config, tmp_path / "run")
    assert (result["classes"], result["multi_label"]) == (list(HEARD), False)

    record(tmp_path / "later/day 5.wav", 5)
    [path] = raven_tables(tmp_path / "run", tmp_path / "later", tmp_path / "second")
    events = pd.read_table(path)
    assert list(events["Annotation"]) == list(HEARD)
    expected = [[0, 2], [2, 4], [4, 6]]
    assert events[[BEGIN, END]].to_numpy() == pytest.approx(np.array(expected), abs=0.25)

    # Other recordings are scored by their own tables, and not by those of training.
    (tmp_path / "later/day 5.txt").write_text("0\t2\thigh\n")
    scored = uatr_jax.load(tmp_path / "run").evaluate(path=tmp_path / "later")["test"]
    assert (scored["examples"], scored["accuracy"]) == (4, 1)
