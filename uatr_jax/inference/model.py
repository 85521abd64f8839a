"""A finished run, ready for new files."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uatr_jax.config import load_config
from uatr_jax.config.registry import validate
from uatr_jax.console import count, say
from uatr_jax.errors import UatrError, bullets
from uatr_jax.inference import timestamps
from uatr_jax.inference.findings import Options, Predictor
from uatr_jax.inference.inputs import Paths, describe_passed_over, find_inputs
from uatr_jax.outputs import Outputs
from uatr_jax.runs import RunDir

if TYPE_CHECKING:
    import pandas as pd


class Model:
    """Reading a run executes nothing from it: its files hold names and numbers only."""

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self.run = RunDir(Path(run))
        self.medium = "audio" if self.run.finished().get("example", "clip") == "clip" else "image"

    @functools.cached_property
    def predictor(self) -> Predictor:
        """Made on first use, so that a mistyped path is refused before any compiling."""
        predictor: Predictor
        if self.run.has_arrays("detector"):
            from uatr_jax.inference.detectors import DetectorPredictor

            predictor = DetectorPredictor(self.run)
        else:
            from uatr_jax.inference.classifiers import ClassifierPredictor

            predictor = ClassifierPredictor(self.run)
        for caution in predictor.cautions:
            say(caution)
        return predictor

    @property
    def classes(self) -> list[str]:
        return self.predictor.classes

    def options(self, **given: Any) -> Options:
        options = validate(Options, given, prefix="")
        for name in ("hop_s", "channel", "timestamp_format"):
            if self.medium != "audio" and getattr(options, name) is not None:
                raise UatrError(f"{name} is for recordings, and this run takes images.")
        if options.timestamp_format is not None:
            timestamps.pattern(options.timestamp_format)
        return options

    def check_output(self, output: Path, suffix: str) -> None:
        """The suffix keeps a mistyped command from writing over a recording."""
        if output.is_dir() or output.suffix.lower() != suffix:
            raise UatrError(f"The output must be a {suffix} file, not {output}.")
        if self.run.owns(output):
            raise UatrError(f"{output} is part of the run. Choose another output.")
        output.parent.mkdir(parents=True, exist_ok=True)

    def predict(
        self, paths: Paths, *, skip_unreadable: bool = False, **options: Any
    ) -> "pd.DataFrame":
        """The table that the `predict` command writes. `options` are the fields of `Options`.

        `table.attrs` has each file's `verdicts` and `flags`, the `unreadable` files, and those in
        other formats that were `passed_over`.
        """
        import pandas as pd

        checked = self.options(**options)
        inputs, passed_over = find_inputs(paths, self.medium)
        rows, verdicts, flags, unreadable = list[Any](), {}, {}, {}
        for finding in self.predictor.examine(inputs, checked):
            if finding.error:
                unreadable[finding.name] = finding.error
                continue
            rows += self.predictor.rows(finding)
            verdict = self.predictor.verdict(finding)
            verdicts[finding.name] = dict(zip(self.predictor.verdict_columns, verdict, strict=True))
            if finding.flags:
                flags[finding.name] = "; ".join(finding.flags)
        if unreadable and not skip_unreadable:
            raise UatrError(
                listing("Cannot read", unreadable) + "\nTo go on without them: skip_unreadable=True"
            )
        for title, listed in (("Flagged", flags), ("Skipped", unreadable)):
            if listed:
                say(listing(title, listed))
        if passed_over:
            say(describe_passed_over(passed_over, self.medium))
        table = pd.DataFrame(rows, columns=self.predictor.columns(checked))
        table.attrs = {"verdicts": verdicts, "flags": flags, "unreadable": unreadable}
        table.attrs["passed_over"] = list(map(str, passed_over))
        return table

    def evaluate(self, **data: Any) -> dict[str, Any]:
        """Scores the run's own test part, or the dataset that `data.*` keys describe."""
        from uatr_jax.inference.evaluation import evaluate

        return evaluate(self.run, self.predictor, data)

    def export(self, output: str | os.PathLike[str], *, overwrite: bool = False) -> float:
        """Writes an ONNX file, and gives the largest difference of its scores from JAX's.

        Without `overwrite`, it replaces only a file that is still as an export left it.
        """
        from uatr_jax.inference.exporting import export

        self.check_output(target := Path(output).expanduser(), ".onnx")
        folder = Outputs(target.parent, overwrite)
        folder.check(target)
        difference = export(self.run, target)
        folder.record(target)
        return difference


def listing(title: str, causes: dict[str, str]) -> str:
    return f"{title} {count(len(causes), 'file')}:" + bullets(
        [f"{name}: {cause}" for name, cause in causes.items()]
    )


def load(run: str | os.PathLike[str], config: str | Path | None = None) -> Model:
    """The model in a finished run folder. It needs no training data.

    `config` is executed first. Only a run with a network, loss or front end of your own needs it.
    """
    if config:
        load_config(config)
    return Model(run)
