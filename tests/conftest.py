import contextlib
import gc
import importlib.metadata
import os
import socket
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("JAX_PLATFORMS", "cpu")
# Most programs here take far longer to compile than to run. Later JAXs lack the second flag.
QUICK_FLAGS = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jaxlib").startswith("0.10."):
    QUICK_FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK_FLAGS)

from uatr_jax import cli, tune_process  # noqa: E402
from uatr_jax.components.kinds import KINDS  # noqa: E402
from uatr_jax.io import audio  # noqa: E402

gc.set_threshold(cli.OBJECTS_BETWEEN_COLLECTIONS)
tune_process()

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

REAL_DATA = Path(os.environ.get("UATR_JAX_REAL_DATA", Path(__file__).parents[2] / "shared/data"))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UATR_JAX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def registries_as_they_were():
    with contextlib.ExitStack() as stack:
        for kind in KINDS:
            stack.enter_context(mock.patch.dict(kind.registry.choices))
        yield


@pytest.fixture
def loopback():
    """Lets a test reach a server of its own."""


@pytest.fixture(autouse=True)
def no_network(monkeypatch, request):
    """Fails a test whose code looks up a host, even if it swallows the refusal."""
    attempts, allowed = [], ["127.0.0.1"] * ("loopback" in request.fixturenames)

    def guarded(function, host_of):
        def call(*arguments, **options):
            if host_of(*arguments) in allowed:
                return function(*arguments, **options)
            attempts.append(arguments)
            raise OSError("tests have no network")

        return call

    monkeypatch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda host, *_: host))
    monkeypatch.setattr(
        socket.socket, "connect", guarded(socket.socket.connect, lambda _, to: to[0])
    )
    yield
    assert not attempts


@pytest.fixture(scope="session")
def real_data():
    if not (REAL_DATA / "deepship").is_dir():
        pytest.skip("the real recordings are absent; set UATR_JAX_REAL_DATA")
    return REAL_DATA


@pytest.fixture(
    scope="session", params=["simulated", pytest.param("real", marks=pytest.mark.real_data)]
)
def ship_noise(request):
    """Clips of 5 s at 22,050 Hz."""
    if request.param == "real":
        root = request.getfixturevalue("real_data")
        paths = sorted([*root.glob("deepship/*/*.wav"), *root.glob("hydrophones/Sanct*.wav")])
        clips = []
        for path in paths:
            with audio.open_sound(path, 22_050) as sound:
                clips += audio.windows_at(sound.blocks, 110_250, [0])
        return np.stack(clips)
    from tfds_builders import fleet

    rng = np.random.default_rng(0)
    vessels = [fleet.draw_vessel(design, rng) for design in fleet.DESIGNS.values()]
    return np.stack([fleet.record_pass(vessel, 5, rng) for vessel in vessels])


@pytest.fixture
def quiet_librosa():
    with warnings.catch_warnings(action="ignore"):  # The lowest CQT filters outlast the clip.
        yield


@pytest.fixture(scope="session")
def audio_run(tmp_path_factory):
    """A finished run on `write_tones`, with its data in `../data`."""
    from tests.support import small_config, write_tones
    from uatr_jax import train_and_evaluate

    root = tmp_path_factory.mktemp("audio")
    train_and_evaluate(small_config(write_tones(root / "data"), train__epochs=12), root / "run")
    return root / "run"


@pytest.fixture(scope="session")
def crop_run(tmp_path_factory):
    from tests.support import sonar_config
    from uatr_jax import train_and_evaluate

    train_and_evaluate(sonar_config("sonar_mobilevit"), run := tmp_path_factory.mktemp("crops"))
    return run


@pytest.fixture(scope="session")
def detector_run(tmp_path_factory, crop_run):
    from tests.support import sonar_config
    from uatr_jax import train_and_evaluate

    config = sonar_config("pso_detector")
    config.model.classifier = str(crop_run)
    train_and_evaluate(config, run := tmp_path_factory.mktemp("detector"))
    return run


@pytest.fixture(scope="session")
def scenes():
    """The folder of the simulated scenes that `crop_run` and `detector_run` use."""
    from tests.support import SEABED
    from tfds_builders import SimulatedSonar
    from uatr_jax.config import DataSettings

    return SimulatedSonar.locate(DataSettings(seabed=SEABED))
