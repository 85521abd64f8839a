"""A command comes back to its run, whichever version began it and whatever keys were added."""

import json
from pathlib import Path

import pytest

from uatr_jax import UatrError, load_config, register
from uatr_jax.components.recipe import resolve
from uatr_jax.models import Network
from uatr_jax.runs import RunDir, default_workdir, identity
from uatr_jax.studies.sweep.planning import plan
from uatr_jax.training.workdir import settings_and_folder

# Commands, and the config.json that commit 6b2dfd3 wrote for each, under its default folder's name.
BEGUN = json.loads((Path(__file__).parents[1] / "stored/configs.json").read_text())
FBANK = next(name for name in BEGUN if BEGUN[name]["flags"].get("frontend.fmin"))


def store(folder, name):
    Path(folder).mkdir(parents=True)
    Path(folder, "config.json").write_text(json.dumps(BEGUN[name]["stored"]))
    Path(folder, "manifest.json").write_text('{"format_version": 1}')


def command(name, **changes):
    return load_config(BEGUN[name]["file"], BEGUN[name]["flags"] | changes)


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in BEGUN:
        store(f"runs/{name}", name)


@pytest.mark.parametrize("name", BEGUN)
def test_the_same_command_finds_the_run_and_trains_what_it_began(name, capsys):
    stored = BEGUN[name]["stored"]
    store("elsewhere", name)
    for workdir, expected in ((None, f"runs/{name}"), ("elsewhere", "elsewhere")):
        settings, run = settings_and_folder(command(name), workdir)
        assert run.path == Path(expected).absolute()
        assert settings == resolve(run.config())
        assert settings.data.literal
    if stored["frontend"]["name"] != "image":
        assert settings.frontend["absolute_level"]
        assert "keeps frontend.absolute_level=True" in capsys.readouterr().err


def test_a_stored_mobilevit_keeps_its_gate_and_stored_crops_their_tight_boxes(capsys):
    mobilevit, crops = (
        next(name for name in BEGUN if name.startswith(model)) for model in ("mobilevit", "dinov2")
    )
    assert not settings_and_folder(command(mobilevit), None)[0].model["gate_shortcut"]
    assert settings_and_folder(load_config(BEGUN[mobilevit]["file"]), None)[0].model[
        "gate_shortcut"
    ]
    assert settings_and_folder(command(crops), None)[0].frontend["margin"] == 0
    assert "keeps frontend.margin=0" in capsys.readouterr().err
    assert settings_and_folder(command(crops), "new")[0].frontend["margin"] > 0
    for name, asked in (
        (mobilevit, {"model.gate_shortcut": True}),
        (crops, {"frontend.margin": 1}),
    ):
        with pytest.raises(UatrError, match=f"another config:\n  {next(iter(asked))} is"):
            settings_and_folder(command(name, **asked), f"runs/{name}")


def test_mel_bands_of_a_stored_run_still_start_from_0_and_its_cqt_from_its_fmin():
    lowest = {
        (frontend["name"], frontend["fmin"], frontend.get("mel_fmin"))
        for name in BEGUN
        if "fmin" in (frontend := RunDir(f"runs/{name}").config()["frontend"])
    }
    assert {("fbank", 0, None), ("cm3f", 1, 0), ("cqt", 1, None)} <= lowest
    assert ("fbank", 50, None) not in lowest


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("frontend.absolute_level", False),
        ("frontend.fmin", 60),
        ("frontend.fmax", 900),
        ("seed", 1),
    ],
)
def test_a_command_that_asks_for_anything_else_does_not_get_that_run(key, value):
    settings, run = settings_and_folder(command(FBANK, **{key: value}), None)
    assert not run.path.exists()
    assert not settings.frontend["absolute_level"] and settings.frontend["fmin"] >= 50
    with pytest.raises(UatrError, match=rf"another config:\n  {key} is [^\n]*\nIt was left"):
        settings_and_folder(command(FBANK, **{key: value}), f"runs/{FBANK}")


def test_a_folder_that_was_named_by_hand_is_not_taken_for_the_default_one():
    Path("runs", FBANK).rename(f"runs/{FBANK}-mine")
    assert not settings_and_folder(command(FBANK), None)[1].path.exists()


def test_another_programs_config_is_refused():
    Path("runs", FBANK, "config.json").write_text('{"optimizer": "lion", "frontend": 3}')
    with pytest.raises(UatrError, match="another config"):
        settings_and_folder(command(FBANK), f"runs/{FBANK}")
    assert not settings_and_folder(command(FBANK), None)[1].path.exists()


SPARSE = {
    "frontend": {"name": "image"},
    "model": {"name": "mine", "width": 3},
    "loss": {"name": "cross_entropy"},
    "train": {"epochs": 1, "batch_size": 2},
}


class Mine(Network):
    def __init__(self, input_shape, num_classes, *, width: int = 16, rngs): ...


class Grown(Network):
    def __init__(self, input_shape, num_classes, *, width: int = 16, taps: tuple = (1,), rngs): ...


def test_a_new_option_of_a_part_leaves_a_run_its_folder_and_its_identity():
    register("mine", Mine)
    settings, run = settings_and_folder(SPARSE, None)
    run.path.mkdir()
    (run.path / "config.json").write_text(settings.model_dump_json())
    register("mine", Grown)
    settings, again = settings_and_folder(SPARSE, None)
    assert (again.path, settings.model["taps"]) == (run.path, (1,))
    with pytest.raises(UatrError, match=r"model\.taps is \[1\] there and \[2\] here"):
        settings_and_folder(SPARSE | {"model": SPARSE["model"] | {"taps": (2,)}}, run.path)


def test_keys_at_their_defaults_never_rename_a_default_folder_or_make_another_config():
    Path("sparse").mkdir()
    Path("sparse/config.json").write_text(json.dumps(SPARSE))
    spelt_out = RunDir("sparse").config()
    assert (spelt_out["train"]["choose"], spelt_out["augment"]["mixup"]) == ("best", 0)
    assert identity(spelt_out) == identity(SPARSE)
    # Users' folders have such names. If this one changes, their commands start afresh.
    assert default_workdir(spelt_out) == Path("runs/mine-simulated-45879e")


def test_a_finished_run_says_how_to_go_on_for_more_epochs(audio_run):
    config = RunDir(audio_run).config()
    config["train"]["epochs"] += 1
    with pytest.raises(UatrError, match=f"--config.train.start_from={audio_run}"):
        settings_and_folder(config, audio_run)


def test_a_key_from_a_later_version_asks_for_an_upgrade():
    Path("later").mkdir()
    Path("later/config.json").write_text(json.dumps(SPARSE | {"data": {"sharpen": 2}}))
    with pytest.raises(UatrError, match=r"(?s)upgrade.*sharpen"):
        RunDir("later").config()


def test_a_sweep_that_was_begun_goes_on_as_it_began_in_every_run():
    file, flags = BEGUN[FBANK]["file"], BEGUN[FBANK]["flags"]
    store("old/losses/lmf/0", FBANK)
    Path("old/losses/lmf/0/sweep.json").write_text("{}")
    for workdir, expected in (("old", (True, 0)), ("new", (False, 50))):
        jobs = plan(file, "losses", Path(workdir), flags)
        chosen = [settings_and_folder(job.config, job.run.path)[0].frontend for job in jobs]
        assert {(own["absolute_level"], own["fmin"]) for own in chosen} == {expected}


def test_a_key_that_an_ablation_leaves_idle_is_named(capsys):
    config = load_config("configs/bahtnet.py", {"model.head": "mlp", "model.kan_penalty": 0.1})
    settings_and_folder(config, "new")
    assert "model.kan_penalty has no effect while model.head is mlp" in capsys.readouterr().err
