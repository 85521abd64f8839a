from pathlib import Path

import pytest

from uatr_jax import UatrError
from uatr_jax.components.recipe import resolve
from uatr_jax.studies.sweep.planning import plan

FILE = """
import uatr_jax
from uatr_jax.sweeps import Variant


def get_config():
    config = uatr_jax.load_config("configs/bahtnet.py")
    {edit}
    return config


def get_sweeps():
    return dict(mine=[Variant("one", {variant})])
"""
MGFGNET = "recipe='configs/mgfgnet.py'"


@pytest.fixture
def planned(tmp_path):
    def planned(variant, edit="", overrides=None, repeats=None):
        (tmp_path / "mine.py").write_text(FILE.format(edit=edit, variant=variant))
        jobs = plan(tmp_path / "mine.py", "mine", Path("unused"), overrides or {}, repeats)
        return [resolve(job.config) for job in jobs]

    return planned


@pytest.mark.parametrize(
    ("edit", "changes"),
    [
        ("config.data.name = 'deepship'", {}),
        ("config.data = dict(name='deepship')", {}),
        ("", {"data.name": "deepship"}),
        ("", {"data": {"name": "deepship"}}),
    ],
)
def test_real_data_get_the_papers_schedule_wherever_they_are_named(planned, edit, changes):
    [own] = planned(f"{changes}", edit, repeats=1)
    assert (own.data.name, own.train.epochs, own.data.fractions) == (
        "deepship",
        300,
        (0.8, 0.1, 0.1),
    )
    [other] = planned(f"{changes}, {MGFGNET}", edit, repeats=1)
    assert (other.data.name, other.train.epochs, other.train.batch_size) == ("deepship", 120, 32)
    assert other.frontend["image_size"] == (480, 640)


def test_what_is_given_outright_does_not_follow_a_variants_dataset(planned):
    changes, flags = {"data.name": "shipsear"}, {"data.name": "deepship", "train.epochs": "7"}
    for variant in (f"{changes}", f"{changes}, {MGFGNET}"):
        [own] = planned(variant, overrides=flags, repeats=1)
        assert (own.train.epochs, own.data.fractions) == (7, (0.72, 0.08, 0.2))


@pytest.mark.parametrize(
    ("changes", "flags", "expected"),
    [
        ({"data.folds": 3}, {}, [(0, 0, 0), (1, 0, 1), (2, 0, 2)]),
        ({"data.folds": 2}, {"data.folds": "5"}, [(0, 0, 0), (1, 0, 1)]),
        ({"data.folds": 0}, {"data.folds": "5"}, [(0, 0, 0), (1, 1, 0), (2, 2, 0)]),
        ({"data.fold": 4}, {"data.folds": "5"}, [(0, 0, 4), (1, 1, 4), (2, 2, 4)]),
        ({"seed": 7, "data.split_seed": 20}, {"seed": "3"}, [(7, 20, 0), (8, 21, 0), (9, 22, 0)]),
    ],
)
def test_a_variant_has_the_seeds_and_folds_that_it_asks_for(planned, changes, flags, expected):
    runs = planned(f"{changes}", overrides=flags)
    assert [(run.seed, run.data.split_seed, run.data.fold) for run in runs] == expected


def test_a_variant_sheds_keys_that_its_part_lacks_unless_it_gave_them_itself(planned):
    changes = {"frontend.name": "cqt", "optimizer.name": "lion"}
    flags = {"frontend.n_fft": "512", "optimizer.name": "adam", "optimizer.epsilon": "0.1"}
    assert planned(f"{changes}", overrides=flags) == planned(f"{changes}")
    with pytest.raises(UatrError, match="n_fft would have no effect on cqt"):
        planned(f"{changes | {'frontend.n_fft': 512}}")


def test_another_recipe_keeps_the_absolute_level_of_calibrated_data(planned):
    [own] = planned("recipe='configs/cnn_lstm.py'", "config.frontend.absolute_level = True", {}, 1)
    assert own.frontend["absolute_level"]
