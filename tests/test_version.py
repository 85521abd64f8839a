from pathlib import Path

import yaml

import uatr_jax


def test_the_citation_names_this_version():
    citation = yaml.safe_load((Path(__file__).parents[1] / "CITATION.cff").read_text())
    assert citation["version"] == uatr_jax.__version__
