"""What a notebook needs, on Colab, on Kaggle or at home."""

import html
import importlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from uatr_jax.components.recipe import resolve
from uatr_jax.runs import RunDir, default_workdir


def lasting_folder() -> Path:
    """Finds a folder for runs that outlives the runtime, so that they resume after a disconnect.

    On Colab this asks to mount Google Drive. On Kaggle, set Persistence to "Files only".

    Returns:
        A folder in Google Drive on Colab, in `/kaggle/working` on Kaggle, or else `runs`.

    Example:
        >>> from uatr_jax.notebook import lasting_folder
        >>> lasting_folder().name
        'runs'
    """
    if "KAGGLE_KERNEL_RUN_TYPE" in os.environ:  # First, since its image has Colab's module too.
        return Path("/kaggle/working/runs")
    if "google.colab" in sys.modules:
        if not Path("/content/drive/MyDrive").is_dir():
            importlib.import_module("google.colab.drive").mount("/content/drive")
        return Path("/content/drive/MyDrive/uatr-jax")
    return Path("runs").absolute()


def folder_for(config: ConfigDict | Mapping[str, Any]) -> Path:
    """Names a run's folder after its settings.

    Running a notebook again then resumes its run, and changing a setting first starts a new one.

    Args:
        config: the settings, as `load_config` gives them.

    Returns:
        A folder in `lasting_folder()`, to give to `train_and_evaluate`.

    Example:
        >>> from uatr_jax.notebook import folder_for
        >>> folder_for(uatr_jax.load_config("configs/bahtnet.py")).name
        'bahtnet-simulated-...'
    """
    return lasting_folder() / default_workdir(resolve(config).model_dump(mode="json")).name


def show_report(run: str | os.PathLike[str]) -> Any:
    """Shows a finished run's report in a notebook, in a frame so that its style stays its own.

    Args:
        run: the run's folder.

    Returns:
        An object that the notebook displays if it is the last value of a cell.

    Example:
        >>> from uatr_jax.notebook import show_report
        >>> show_report(run)
        <IPython.core.display.HTML object>
    """
    from IPython.display import HTML

    (folder := RunDir(Path(run))).finished()
    page = html.escape(folder.report.read_text(encoding="utf-8"))
    return HTML(f'<div><iframe sandbox srcdoc="{page}" width="100%" height="900"></iframe></div>')
