import json
import re
import shutil

import jax
import numpy as np
import pytest

import uatr_jax
from tests.support import assert_same_run, small_config, write_noise
from tests.transforms.drawing import keys_for
from uatr_jax import UatrError, frontends
from uatr_jax.components.recipe import resolve
from uatr_jax.config import AugmentSettings
from uatr_jax.data import transforms
from uatr_jax.sweeps import Variant

FBANK = frontends.build("fbank", sample_rate=8000, n_bins=16, n_fft=256)
KEYS = keys_for(3)


def listed(file="configs/robust_audio.py", **flags):
    overrides = {key.replace("__", "."): value for key, value in flags.items()}
    return resolve(uatr_jax.load_config(file, overrides)).augment.transforms


def pipeline(*items, frontend=FBANK):
    settings = transforms.resolve(AugmentSettings(transforms=items), frontend)
    return transforms.Pipeline(settings, frontend, (4000,))


def test_a_file_the_command_line_and_a_sweep_give_the_same_list_with_every_default():
    items = ["time_shift", dict(name="background", path="2024", snr_db=(0, 20))]
    in_a_file = uatr_jax.load_config("configs/bahtnet.py")
    in_a_file.augment = dict(transforms=items)
    in_a_sweep = Variant("mixed", {"augment.transforms": items}).config("configs/bahtnet.py", {})
    from_flags = listed(
        augment__transforms="time_shift,background",
        augment__background__path="2024",
        augment__background__snr_db="0,20",
    )
    assert from_flags == resolve(in_a_file).augment.transforms
    assert from_flags == resolve(in_a_sweep).augment.transforms
    assert from_flags == (
        dict(name="time_shift", max_s=None),
        dict(name="background", path="2024", snr_db=(0, 20), probability=1, memory_mb=256),
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (dict(transforms="timeshift"), "Did you mean 'time_shift'?"),
        (dict(transforms="mixup"), "Set augment.mixup"),
        (dict(transforms="[3]"), "must be a name, or a dict"),
        (dict(transforms="tilt", tilt__max_db="2"), "Choices: max_db_per_octave"),
        (dict(transforms="time_shift", time_shift__max_s="0"), "augment.time_shift.max_s"),
        (dict(transforms="tilt", background__path="x"), "augment.transforms=tilt,background"),
        (dict(transforms="background"), "--config.augment.background.path=FOLDER"),
        (dict(transforms="gain"), "--config.frontend.absolute_level=True"),
        (dict(transforms="warp"), "needs augment.warp.rotation"),
        (dict(transforms="spec_augment,tilt"), "must list tilt before spec_augment"),
        (dict(mixpu="None"), "Did you mean 'mixup'?"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(flags, message):
    with pytest.raises(UatrError, match=re.escape(message)):
        listed(**{f"augment__{key}": value for key, value in flags.items()})


def test_a_transform_that_the_front_end_cannot_take_or_would_not_notice_is_refused():
    with pytest.raises(UatrError, match="tilt changes waveforms"):
        listed("configs/robust_sonar.py", augment__transforms="tilt")
    with pytest.raises(UatrError, match="not a vector"):
        listed("configs/cnn_lstm.py", augment__transforms="spec_augment")
    assert pipeline("gain").changes_waveforms
    slopes = frontends.build("delta_mfcc", sample_rate=8000, n_bins=16, n_fft=256, hop_length=256)
    with pytest.raises(UatrError, match="same features at any level"):
        pipeline("gain", frontend=slopes)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda key, wave: wave[::2], "shape that it was given"),
        (lambda key, wave: np.sort(wave), "use jax.numpy"),
        (lambda wave: wave, "a key and one example"),
    ],
)
def test_a_faulty_transform_is_refused_before_anything_is_computed(function, message):
    uatr_jax.register("mine", transforms.on_waveforms(function))
    with pytest.raises(UatrError, match=message):
        pipeline("mine")


def test_transforms_run_in_order_and_each_keeps_its_own_draws_when_another_is_removed():
    def add(key, features, *, most: float = 1.0):
        return features + most * jax.random.uniform(key)

    uatr_jax.register("add", transforms.on_features(add))
    uatr_jax.register("double", transforms.on_features(lambda key, features: 2 * features))
    zeros = np.zeros(3, np.float32)
    alone = pipeline("add")(KEYS, zeros)
    assert len(set(alone.tolist())) == 3
    np.testing.assert_allclose(pipeline("double", "add")(KEYS, zeros), alone)
    np.testing.assert_allclose(
        pipeline(dict(name="add", most=3), "double")(KEYS, zeros), 6 * alone, rtol=1e-6
    )
    assert not np.allclose(pipeline("add", "add")(KEYS, zeros), 2 * alone)


@transforms.on_waveforms
def clip_peaks(key, wave, *, deviations: float = 2.0):
    return wave.clip(-deviations * wave.std(), deviations * wave.std())


def test_a_run_on_waveforms_resumes_guards_its_background_and_predicts_without_it(
    audio_run, tmp_path
):
    data, noise = audio_run.parent / "data", tmp_path / "noise"
    write_noise(noise / "rain.wav", seconds=3, rate=11_025)
    uatr_jax.register("clip_peaks", clip_peaks)

    def train(name, path, callbacks=()):
        config = small_config(
            data,
            train__epochs=2,
            augment__transforms="time_shift,background,tilt,clip_peaks",
            augment__background__path=path,
            augment__background__snr_db=-10,
        )
        uatr_jax.train_and_evaluate(config, tmp_path / name, callbacks=callbacks)
        return tmp_path / name

    def interrupt(row):
        raise KeyboardInterrupt

    unbroken = train("unbroken", noise)
    with pytest.raises(KeyboardInterrupt):
        train("resumed", noise, [interrupt])
    moved = noise.rename(tmp_path / "moved")
    assert_same_run(train("resumed", moved), unbroken)
    stored = json.loads((unbroken / "config.json").read_text())["augment"]["transforms"]
    assert stored[-1] == {"name": "clip_peaks", "deviations": 2.0}

    write_noise(moved / "rain.wav", seconds=3, rate=11_025)  # Another noise, in this folder.
    with pytest.raises(AssertionError):
        assert_same_run(train("other", moved), unbroken)
    with pytest.raises(UatrError, match="background recordings differed"):
        train("resumed", moved)
    with pytest.raises(UatrError, match="which training must not hear"):
        train("leaky", data)
    assert not (tmp_path / "leaky").exists()

    shutil.rmtree(moved)
    del transforms.TRANSFORMS.choices["clip_peaks"]
    assert len(uatr_jax.load(unbroken).predict(data / "low/ship0/a.wav")) == 3
