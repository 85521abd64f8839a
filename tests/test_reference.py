"""Every public name is in docs/reference.md, with a docstring that a user can work from."""

import re
from pathlib import Path

import griffe
import pytest

import uatr_jax

ROOT = Path(__file__).parents[1]
# A name, its options, and the members that those list.
ENTRIES = re.findall(
    r"^::: (\S+)\n((?: +options:\n(?: +members: \[(.*)\]\n)?(?: .*\n)*)?)",
    (ROOT / "docs/reference.md").read_text(),
    re.MULTILINE,
)
LISTED = [name for name, _, _ in ENTRIES] + [
    f"{name}.{member}" for name, _, members in ENTRIES for member in re.findall(r"\w+", members)
]
# Only the library builds these, so their constructors are not shown.
NOT_BUILT = [name for name, options, _ in ENTRIES if "merge_init_into_class: false" in options]


@pytest.fixture(scope="module")
def find():
    """Gives a name's definition, read as the site reads it."""
    loader = griffe.GriffeLoader(search_paths=[ROOT], docstring_parser="google")
    for package in ("uatr_jax", "tfds_builders"):
        loader.load(package)

    def find(name):
        found = loader.modules_collection[name]
        return found.final_target if found.is_alias else found

    return find


def names_in(text):
    yield from re.findall(r"(?<![\w/])(?:uatr_jax|tfds_builders)(?:\.\w+)+", text)
    imports = re.findall(r"from ((?:uatr_jax|tfds_builders)[\w.]*) import ([\w, ]+)", text)
    yield from (f"{home}.{name}" for home, names in imports for name in re.findall(r"\w+", names))


def test_all_that_is_exported_or_shown_is_in_the_reference(find):
    listed = {find(name).path for name in LISTED}
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")]
    shown = {name for page in pages for name in names_in(page.read_text())}
    wanted = {name for name in shown if not find(name).is_module}
    wanted |= {f"uatr_jax.{name}" for name in uatr_jax.__all__}
    assert not sorted(name for name in wanted if find(name).path not in listed)


def arguments_of(thing):
    if thing.is_function or (thing.is_class and "__init__" in thing.members):
        return {one.name for one in thing.parameters} - {"self", "cls"}
    return set()


def described_in(thing):
    sections = [one for one in thing.docstring.parsed if one.kind in ("parameters", "attributes")]
    described = {item.name.lstrip("*") for section in sections for item in section.value}
    fields = thing.all_members if thing.is_class else {}
    return described | {name for name, field in fields.items() if field.has_docstring}


@pytest.mark.parametrize("name", LISTED)
def test_a_docstring_has_the_arguments_the_result_and_an_example(name, find):
    thing = find(name)
    assert thing.docstring, "It has no docstring."
    if name not in NOT_BUILT:
        assert not arguments_of(thing) - described_in(thing), "These are not described."
    if thing.is_function and str(thing.returns) != "None":
        assert "\nReturns:\n" in thing.docstring.value

    examples = thing.docstring.value
    # A method may leave its example to its class, if that one calls or defines it.
    if thing.parent.is_class:
        of_class = thing.parent.docstring.value.partition("\nExample:\n")[2]
        examples += of_class if thing.name == "__call__" or f"{thing.name}(" in of_class else ""
    assert ">>> " in examples, "It has no example."
