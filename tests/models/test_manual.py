"""The manual's example of a network of one's own."""

import re
from pathlib import Path

import uatr_jax
from tests.models.checks import outputs_for


def test_the_manuals_own_network_builds_from_its_config(tmp_path):
    page = (Path(__file__).parents[2] / "docs/configs.md").read_text()
    [block] = [one for one in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "Mine" in one]
    (file := tmp_path / "mine.py").write_text(block)
    options = uatr_jax.load_config(file).model.to_dict()
    network = uatr_jax.build_network(input_shape=(16, 20, 3), num_classes=4, **options)
    assert [part.shape for part in outputs_for(network, (16, 20, 3))] == [(2, 4), (2, 32)]
