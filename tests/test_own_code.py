import linecache
import runpy

import pytest

from tests.support import small_overrides
from uatr_jax import UatrError, load, load_config, own_code, train_and_evaluate

FILE = '''
from flax import nnx

import uatr_jax

SLOPE = 0.1


def activate(x):
    return nnx.leaky_relu(x, SLOPE)


class Block(nnx.Module):
    def __call__(self, x):
        return 2 * activate(x)


class Mine(uatr_jax.models.Network):
    def __init__(self, input_shape, num_classes, *, rngs):
        self.block, self.head = Block(), nnx.Linear(input_shape[0], num_classes, rngs=rngs)

    def __call__(self, x, keys=None):
        """One layer."""
        embedding = self.block(x).mean((2, 3))  # Over time.
        return uatr_jax.models.Outputs(self.head(embedding), embedding)


def get_config():
    uatr_jax.register("mine", Mine)
    config = uatr_jax.load_config("configs/bahtnet.py")
    config.model = {"name": "mine"}
    return config
'''


def fingerprint_of(text, file):
    file.write_text(text)
    linecache.clearcache()
    return own_code.fingerprint(runpy.run_path(str(file))["Mine"])


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        (".mean(", ".max(", True),
        ("2 * act", "3 * act", True),
        ("leaky_relu", "elu", True),
        ("0.1", "0.2", True),
        ("Over time", "Over the frames", False),
        ("One layer", "A single layer", False),
        ("SLOPE = ", "\n\nmean = 3\nSLOPE   =   ", False),
        ("bahtnet", "mgfgnet", False),
    ],
)
def test_only_edits_to_what_the_network_runs_count(tmp_path, old, new, counts):
    before = fingerprint_of(FILE, tmp_path / "before.py")
    assert (fingerprint_of(FILE.replace(old, new), tmp_path / "after.py") != before) == counts


def test_an_edited_network_is_refused_unless_its_run_has_no_weights_yet(audio_run, tmp_path):
    def config_of(text):
        (file := tmp_path / "mine.py").write_text(text)
        linecache.clearcache()
        overrides = small_overrides(audio_run.parent / "data", train__epochs=1)
        return load_config(file, {key: overrides[key] for key in overrides if "model." not in key})

    with pytest.raises(ZeroDivisionError):
        train_and_evaluate(config_of(FILE.replace("2 * act", "2 / 0 * act")), tmp_path / "run")
    result = train_and_evaluate(config_of(FILE), tmp_path / "run")
    assert train_and_evaluate(config_of(FILE + "# A note."), tmp_path / "run") == result
    edited = config_of(FILE.replace("2 * act", "3 * act"))
    with pytest.raises(UatrError, match="code of 'mine' has changed"):
        train_and_evaluate(edited, tmp_path / "run")
    with pytest.raises(UatrError, match="code of 'mine' has changed"):
        load(tmp_path / "run").predict(audio_run.parent / "data")
