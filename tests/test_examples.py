"""The examples in the docstrings, run as a user would paste them."""

import ast
import doctest
import re
from pathlib import Path

import numpy as np
import pytest

import uatr_jax

ROOT = Path(__file__).parents[1]
DOCUMENTED = ast.Module | ast.ClassDef | ast.FunctionDef
# The names that docs/reference.md offers. Each is made only for an example that uses it.
FOLDERS = {
    "run": lambda fixture: fixture("audio_run"),
    "recordings": lambda fixture: fixture("audio_run").parent / "data",
    "detector": lambda fixture: fixture("detector_run"),
    "scenes": lambda fixture: fixture("scenes"),
}


def examples():
    """Read from the source, since doctest's own finder passes over cached properties."""
    for path in sorted([*ROOT.glob("uatr_jax/**/*.py"), *ROOT.glob("tfds_builders/**/*.py")]):
        if ">>>" not in (source := path.read_text()):
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, DOCUMENTED) and ">>>" in (text := ast.get_docstring(node) or ""):
                name, line = getattr(node, "name", "module"), node.body[0].lineno - 1
                example = doctest.DocTestParser().get_doctest(text, {}, name, str(path), line)
                yield pytest.param(example, id=f"{path.relative_to(ROOT)}:{name}")


@pytest.mark.parametrize("example", list(examples()))
def test_an_example_gives_what_it_shows(example, request, tmp_path, monkeypatch):
    words = set(re.findall(r"(?<![.\w])\w+", "".join(one.source for one in example.examples)))
    example.globs = {"__name__": "example", "uatr_jax": uatr_jax, "np": np} | {
        name: folder(request.getfixturevalue) for name, folder in FOLDERS.items() if name in words
    }
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.REPORT_ONLY_FIRST_FAILURE
    differences = []
    outcome = doctest.DocTestRunner(verbose=False, optionflags=flags).run(
        example, out=differences.append
    )
    if outcome.failed:
        pytest.fail("".join(differences), pytrace=False)
    assert outcome.attempted
