import pytest

from tests.models.checks import needs_kernels
from uatr_jax.ops import cpu


@pytest.fixture(params=[pytest.param("kernels", marks=needs_kernels), "off"])
def switch(request, monkeypatch):
    if request.param == "off":
        monkeypatch.setattr(cpu, "signature", lambda: "")
    return request.param
