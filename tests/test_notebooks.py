"""Every cell of every notebook, at a small size."""

import re
import subprocess
import sys
import types
from importlib import metadata
from pathlib import Path

import nbformat
import pandas  # noqa: F401  A kernel has it loaded.
import pytest
from IPython.core.interactiveshell import InteractiveShell

from tests.support import SEABED
from uatr_jax import load_config
from uatr_jax.components.recipe import resolve
from uatr_jax.notebook import folder_for, lasting_folder
from uatr_jax.sweeps import load_sweeps

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
FEW = {"data.fleet.vessels": 4, "data.fleet.passes": 1, "train.epochs": 2}
QUICK = {"model.name": "small_cnn", "train.start_from": ""}
SMALL = {
    "quick_start": {"SETTINGS": FEW | QUICK | {"frontend.name": "fbank", "train.refit_at": ()}},
    "your_recordings": {"SETTINGS": FEW | QUICK},
    "your_idea": {"SETTINGS": FEW},
    "rerun_a_table": {"SETTINGS": FEW | {"frontend.name": "mfcc_vector"}, "REPEATS": 1},
    "sonar": {
        "DATA": {"data.seabed.scenes": SEABED["scenes"]},
        "CLASSIFIER": QUICK | {"train.frozen": False, "frontend.image_size": 24, "train.epochs": 2},
        "DETECTOR": {
            "frontend.image_size": 96,
            "train.epochs": 8,
            "train.particles": 8,
            "model.compare": False,
        },
    },
}
RUNS = {"quick_start": 1, "your_recordings": 1, "your_idea": 2, "rerun_a_table": 6, "sonar": 2}


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_its_results(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell replaces it.
    notebook, shell, shown = nbformat.read(path, 4), InteractiveShell(), []
    nbformat.validate(notebook)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        assert not cell.outputs
        outcome = shell.run_cell(cell.source)
        outcome.raise_error()
        shown.append(getattr(outcome.result, "_repr_html_", str)() or "")
        if "parameters" in cell.metadata.get("tags", ()):
            assert SMALL[path.stem].keys() <= shell.user_ns.keys()
            shell.user_ns.update(SMALL[path.stem])
    assert len(list(tmp_path.glob("runs/**/report.html"))) >= RUNS[path.stem]
    assert any("data:image/svg+xml" in page and "simulated" in page.lower() for page in shown)


def test_the_how_to_makes_a_config_of_the_components_that_the_notebook_trains(tmp_path):
    page = (NOTEBOOKS.parent / "docs/howto_idea.md").read_text()
    blocks = re.findall(r"```python\n(.*?)\n```", page, re.DOTALL)
    cells = [cell.source for cell in nbformat.read(NOTEBOOKS / "your_idea.ipynb", 4).cells]
    for block in blocks[:3]:
        definition = block.split("\n\n\n")[-1]  # Less the imports.
        assert any(cell.endswith(definition) for cell in cells)

    (file := tmp_path / "my_idea.py").write_text("\n".join(blocks))
    variants = load_sweeps(file)["ablation"].variants
    assert len({resolve(variant.config(file, {})).model_dump_json() for variant in variants}) == 4


def test_runs_go_where_colab_and_kaggle_keep_files(monkeypatch):
    mounted = []
    monkeypatch.setitem(sys.modules, "google.colab", types.ModuleType("google.colab"))
    monkeypatch.setitem(
        sys.modules, "google.colab.drive", types.SimpleNamespace(mount=mounted.append)
    )
    assert lasting_folder().is_relative_to(Path(*mounted, "MyDrive"))
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
    assert lasting_folder().is_relative_to("/kaggle/working")
    assert len(mounted) == 1


def test_another_setting_gets_another_folder_and_the_same_ones_the_same():
    first, again, other = (
        folder_for(load_config("configs/bahtnet.py", {"train.epochs": epochs}))
        for epochs in (3, 3, 4)
    )
    assert first == again != other


def first_cell():
    """Every notebook has the same one."""
    [source] = {
        next(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
        for path in NOTEBOOKS.glob("*.ipynb")
    }
    return source


@pytest.fixture
def uninstalled(monkeypatch, tmp_path):
    """A runtime without the package, whose pip records its commands and changes `versions`."""
    runtime = types.SimpleNamespace(
        commands=[], versions={"numpy": "2.1.3", "pandas": "2.2"}, new={}
    )

    def run(command, **_):
        runtime.commands.append(command)
        runtime.versions |= runtime.new
        return subprocess.CompletedProcess(command, 0, "Tesla P100-PCIE-16GB", "")

    (tmp_path / "content").mkdir()
    monkeypatch.chdir(tmp_path / "content")
    monkeypatch.setattr(metadata, "distributions", lambda **_: [])
    monkeypatch.setattr(
        metadata, "packages_distributions", lambda: {"numpy": ["numpy"], "pandas": ["pandas"]}
    )
    monkeypatch.setattr(metadata, "version", lambda name: runtime.versions.get(name, "1"))
    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr("shutil.which", lambda name: name)
    return runtime


def test_without_a_clone_the_first_cell_says_in_one_line_what_to_set(uninstalled):
    with pytest.raises(Exception, match="Set PACKAGE") as stop:
        exec(first_cell(), {})
    assert stop.value._render_traceback_() == str(stop.value).splitlines()
    assert not uninstalled.commands


def test_the_first_cell_keeps_numpy_suits_the_gpu_and_asks_for_a_restart_if_it_must(uninstalled):
    Path("uatr-jax/uatr_jax").mkdir(parents=True)
    exec(first_cell(), {})
    wanted = {"./uatr-jax", "numpy==2.1.3", "jax[cuda12]", "nvidia-cudnn-cu12<9.11"}
    assert wanted <= set(uninstalled.commands[-1])
    uninstalled.new = {"pandas": "3.0"}
    with pytest.raises(Exception, match=r"Restart the session.*pandas"):
        exec(first_cell(), {})
