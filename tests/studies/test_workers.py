import os

import pytest

from uatr_jax import UatrError
from uatr_jax.ops import accelerators
from uatr_jax.studies.sweep.workers import default_workers, map_in_workers


@pytest.fixture
def having(monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_MEM_FRACTION"):
        monkeypatch.delenv(name, raising=False)

    def have(platform, number):
        found = accelerators.Accelerators(platform, "card", number)
        monkeypatch.setattr(accelerators, "find", lambda: found)

    return have


def reading_the_environment():
    return os.getenv


def test_each_worker_sees_one_of_the_gpus_that_the_user_allowed(having, monkeypatch):
    having("gpu", 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-7f")
    workers = default_workers(small=False)
    seen = map_in_workers(reading_the_environment, ["CUDA_VISIBLE_DEVICES"] * 2, workers, print)
    assert sorted(device for _, device in seen) == ["5", "GPU-7f"]
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "5,GPU-7f"
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ


def test_workers_on_one_gpu_divide_its_memory(having):
    having("gpu", 2)
    shares = [tuple(accelerators.share_for(slot, 3).values()) for slot in range(3)]
    assert shares == [("0", "0.375"), ("1", "0.750"), ("0", "0.375")]
    assert not accelerators.share_for(0, 1)


def test_a_tpu_chip_has_one_worker(having):
    having("tpu", 4)
    assert [accelerators.share_for(n, 4)["TPU_VISIBLE_CHIPS"] for n in range(4)] == list("0123")
    with pytest.raises(UatrError, match="--workers=4"):
        list(map_in_workers(reading_the_environment, range(9), 5, print))


def test_a_plugin_without_a_device_counts_as_none(monkeypatch):
    monkeypatch.setattr(accelerators, "_has_plugin", lambda: True)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu,")  # So that JAX is really asked.
    assert accelerators.find.__wrapped__().number == 0
