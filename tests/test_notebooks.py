"""Every cell of every notebook, at a small size."""

import sys
import types
from pathlib import Path

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell

from tests.support import SEABED
from uatr_jax.notebook import lasting_folder

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
FEW = {"data.fleet.vessels": 4, "data.fleet.passes": 1, "train.epochs": 2}
QUICK = {"model.name": "small_cnn", "train.start_from": ""}
SMALL = {
    "quick_start": {"SETTINGS": FEW | QUICK | {"frontend.name": "fbank", "train.refit_at": ()}},
    "your_recordings": {"SETTINGS": FEW | QUICK},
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
RUNS = {"quick_start": 1, "your_recordings": 1, "rerun_a_table": 6, "sonar": 2}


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
