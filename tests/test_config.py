import copy
import itertools

import pytest

from uatr_jax import UatrError, frontends, load_config, models
from uatr_jax.components.recipe import resolve
from uatr_jax.config import DataSettings
from uatr_jax.runs import default_workdir


def settings(**overrides):
    dotted = {key.replace("__", "."): value for key, value in overrides.items()}
    return resolve(load_config("configs/bahtnet.py", dotted))


def test_real_data_get_the_papers_recipe_and_simulated_data_a_short_one():
    paper = settings(data__name="deepship")
    assert (paper.train.epochs, paper.train.batch_size) == (300, 16)
    assert (paper.optimizer.name, paper.optimizer.learning_rate) == ("lion", 4e-4)
    assert paper.loss == dict(name="lmf", alpha=1, beta=1, gamma=2, scale=30, max_margin=0.5)
    assert settings().train.epochs < 20
    assert settings(train__epochs="300").train.epochs == 300
    assert settings(train__epochs="7", data__name="deepship").train.epochs == 7


def test_the_schedule_follows_the_dataset_in_python_too():
    config = load_config("configs/bahtnet.py")
    config.data.name = "shipsear"
    assert (config.train.epochs, config.data.fractions) == (300, (0.72, 0.08, 0.2))


def test_the_schedule_follows_a_data_section_that_is_replaced_even_in_a_copy():
    original = load_config("configs/mgfgnet.py")
    config = copy.deepcopy(original)
    config.data = dict(name="deepship", path="DeepShip")
    assert (config.train.epochs, config.frontend.image_size) == (120, (480, 640))
    assert original.train.epochs == 10
    config.data.name = "simulated"
    assert config.train.epochs == 10


def test_values_are_read_as_people_type_them():
    typed = settings(
        data__fractions="0.6,0.2,0.2",
        data__path="2017",
        data__fleet__vessels="4",
        optimizer__weight_decay="1e-2",
        model__cbm="false",
        model__head="mlp",
        loss__name="focal",
        loss__gamma="3",
    )
    assert typed.data.fractions == settings(data__fractions="[0.6, 0.2, 0.2]").data.fractions
    assert (typed.data.path, typed.data.fleet.vessels) == ("2017", 4)
    assert (typed.optimizer.weight_decay, typed.model["cbm"], typed.model["head"]) == (
        0.01,
        False,
        "mlp",
    )
    assert typed.loss == {"name": "focal", "gamma": 3}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"train__epoch": "3"},
            "config.train: Unknown key 'epoch'. Did you mean 'epochs'.*batch_size",
        ),
        ({"trian__epochs": "3"}, "Did you mean 'train'"),
        ({"train__epochs": "ten"}, "config.train.epochs: .*integer.*'ten'"),
        ({"train__batch_size": "0"}, "greater than 0"),
        ({"optimizer__learning_rate": "nan"}, "finite"),
        ({"optimizer__name": "sdg"}, "Did you mean 'sgd'.*Choices: .*adamw"),
        ({"model__name": "BAHT"}, "Unknown model.name 'BAHT'.*Choices: bahtnet"),
        ({"model__cmb": "False"}, "config.model: Unknown key 'cmb'. Did you mean 'cbm'"),
        ({"loss__name": "focal", "loss__scale": "3"}, "Unknown key 'scale'. Choices: gamma"),
        ({"data__fractions": "0.8,0,0.2"}, "use 0.72,0.08,0.2"),
        ({"data__folds": "5", "data__fold": "5"}, "from 0 to folds - 1"),
        ({"seed__x": "1"}, "'seed' is a value"),
        ({"frontend__name": "cqt", "frontend__n_fft": "512"}, "n_fft would have no effect on cqt"),
        ({"frontend__name": "mfcc", "frontend__bins_per_octave": "24"}, "no effect on mfcc"),
        ({"frontend__name": "mfcc_vector", "frontend__mel_db": "False"}, "no effect on mfcc_v"),
        ({"frontend__name": "mel_vector", "frontend__image_size": "64"}, "no effect on mel_v"),
        ({"frontend__fmxa": "None"}, "Did you mean 'fmax'"),
        ({"optimizer__epsilon": "1e-3"}, "epsilon would have no effect on lion"),
        ({"data": "deepship"}, "config.data"),
        ({"model": "bahtnet"}, "config.model"),
    ],
)
def test_a_wrong_key_or_value_is_refused_with_the_choices(overrides, message):
    with pytest.raises(UatrError, match=message):
        settings(**overrides)


@pytest.mark.parametrize("recipe", ["mgfgnet", "cnn_lstm"])
def test_a_recipes_epsilon_is_left_behind_with_adam(recipe):
    config = load_config(f"configs/{recipe}.py")
    assert resolve(config).optimizer.epsilon == 1e-7
    for name in ("lion", "sgd"):
        config.optimizer.name = name
        assert resolve(config).optimizer.name == name


def test_a_key_of_another_part_is_left_out_by_its_recipe_or_by_none():
    robust = load_config("configs/robust_audio.py", {"frontend.name": "cqt"})
    assert "n_fft" not in resolve(robust).frontend
    unset = settings(frontend__name="cqt", frontend__n_fft="None", optimizer__epsilon="None")
    assert unset == settings(frontend__name="cqt")


def test_shipped_configs_are_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config("configs/bahtnet.py").model.name == "bahtnet"
    with pytest.raises(UatrError, match=r"no config file configs/baht\.py.*configs/bahtnet\.py"):
        load_config("configs/baht.py")


@pytest.mark.parametrize(("text", "message"), [("def (", "SyntaxError"), ("x = 1", "get_config")])
def test_a_broken_config_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(UatrError, match=rf"mine\.py.*{message}"):
        load_config(tmp_path / "mine.py")


def test_each_config_has_a_default_workdir_of_its_own():
    def workdir(**changes):
        return default_workdir(settings(**changes).model_dump(mode="json"))

    assert workdir() == workdir(model__cbm="True")
    assert workdir() != workdir(seed="1")


def test_the_other_papers_recipes():
    mgfgnet, cnn_lstm = (
        resolve(load_config(f"configs/{name}.py", {"data.name": "shipsear"}))
        for name in ("mgfgnet", "cnn_lstm")
    )
    assert (mgfgnet.train.epochs, mgfgnet.train.batch_size) == (120, 32)
    assert (mgfgnet.frontend["image_size"], mgfgnet.optimizer.weight_decay) == ((480, 640), 5e-4)
    assert (cnn_lstm.train.epochs, cnn_lstm.train.batch_size, cnn_lstm.data.clip_s) == (100, 64, 3)


def pairings():
    """Each front end with a network of either rank, and each network with two such front ends."""
    frontend_names = frontends.FRONTENDS.shipped - {"identity"}
    pairs = set(itertools.product(frontend_names, ("mgfgnet", "cnn_lstm")))
    return sorted(pairs | set(itertools.product(("fbank", "mel_vector"), models.NETWORKS.shipped)))


@pytest.mark.parametrize(("frontend", "network"), pairings())
def test_a_front_end_pairs_with_any_network_that_it_fits(frontend, network):
    config = load_config("configs/mgfgnet.py", {"frontend.name": frontend, "model.name": network})
    if frontend.endswith("vector") == (network == "cnn_lstm"):
        built = frontends.build(**resolve(config).frontend)
        shape = built.output_shape(built.input_shape(DataSettings(clip_s=1)))
        assert len(shape) == models.NETWORKS.choices[network].input_rank
    else:
        fitting = (
            "fused_vector, identity, mel_vector" if network == "cnn_lstm" else "clap_mel, cm3f"
        )
        with pytest.raises(UatrError, match=f"Front ends that fit {network}: {fitting}"):
            resolve(config)


@pytest.mark.parametrize("choice", [True, False, "auto"])
def test_multi_label_can_be_set_in_python(choice):
    config = load_config("configs/bahtnet.py")
    config.data.multi_label = choice
    assert resolve(config).data.multi_label == choice
