import shutil

import pytest

import uatr_jax


@pytest.fixture(scope="session")
def model(audio_run, tmp_path_factory):
    """`audio_run`, loaded from another place than where it was trained."""
    return uatr_jax.load(shutil.copytree(audio_run, tmp_path_factory.mktemp("moved") / "run"))


@pytest.fixture(scope="session")
def crop_model(crop_run):
    return uatr_jax.load(crop_run)
