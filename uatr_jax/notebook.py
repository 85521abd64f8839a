"""What a notebook needs, on Colab, on Kaggle or at home."""

import html
import importlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from uatr_jax.parts.recipe import resolve
from uatr_jax.runs import RunDir, default_workdir


def lasting_folder() -> Path:
    """A folder for runs that outlives the runtime, so that training resumes after a disconnect.

    On Colab this asks to mount Google Drive. On Kaggle, set Persistence to "Files only".
    """
    if "KAGGLE_KERNEL_RUN_TYPE" in os.environ:  # First, since its image has Colab's module too.
        return Path("/kaggle/working/runs")
    if "google.colab" in sys.modules:
        if not Path("/content/drive/MyDrive").is_dir():
            importlib.import_module("google.colab.drive").mount("/content/drive")
        return Path("/content/drive/MyDrive/uatr-jax")
    return Path("runs").absolute()


def folder_for(config: ConfigDict | Mapping[str, Any]) -> Path:
    """A folder in `lasting_folder()` that is named after the config's settings.

    Running a notebook again resumes its run, and changing a setting first starts a new one.
    """
    return lasting_folder() / default_workdir(resolve(config).model_dump(mode="json")).name


def show_report(run: str | os.PathLike[str]) -> Any:
    """A finished run's report, in a frame so that its style stays its own."""
    from IPython.display import HTML

    (folder := RunDir(Path(run))).finished()
    page = html.escape(folder.report.read_text(encoding="utf-8"))
    return HTML(f'<div><iframe sandbox srcdoc="{page}" width="100%" height="900"></iframe></div>')
