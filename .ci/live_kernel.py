"""Runs a notebook as Colab does: in a kernel that has already imported NumPy and its companions.

Usage: live_kernel.py NOTEBOOK PACKAGE SETTINGS
"""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

ALREADY_IMPORTED = "import google.protobuf, matplotlib.pyplot, numpy, pandas, PIL.Image"


def run(path: str, package: str, settings: str) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace('PACKAGE = ""', f"PACKAGE = {package!r}")
        cell.source = cell.source.replace("SETTINGS = {}", f"SETTINGS = {settings}")
    notebook.cells.insert(0, nbformat.v4.new_code_cell(ALREADY_IMPORTED))
    return NotebookClient(notebook, timeout=3600).execute()


def main(path: str, package: str, settings: str) -> None:
    try:
        run(path, "", settings)
    except CellExecutionError as stop:
        assert stop.ename == "Stop" and stop.evalue.startswith("Set PACKAGE"), stop
    else:
        sys.exit("The notebook ran without a package to install.")
    for cell in run(path, package, settings).cells:
        for output in cell.get("outputs", ()):
            print(output.get("text", ""), end="")
    assert list(Path().glob("runs/*/report.html"))


if __name__ == "__main__":
    main(*sys.argv[1:])
