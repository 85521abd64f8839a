"""A finished run, ready for new files and arrays."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from uatr_jax import runtime, task
from uatr_jax.config import load_config
from uatr_jax.config.registry import validate
from uatr_jax.errors import UatrError, unknown_choice
from uatr_jax.inference import arrays, timestamps
from uatr_jax.inference.findings import Input, Options, Predictor
from uatr_jax.inference.inputs import find_inputs
from uatr_jax.inference.notes import Notes
from uatr_jax.io.outputs import OutputFolder
from uatr_jax.process.console import say
from uatr_jax.runs import RunDir

if TYPE_CHECKING:  # Slow to import, and the `predict` command needs none of them.
    import jax
    import pandas as pd

    from uatr_jax.data.dataset import Dataset
    from uatr_jax.inference.coco_results import CocoResults
    from uatr_jax.inference.differentiable import Differentiable
    from uatr_jax.models import Network
    from uatr_jax.types import Outputs

PRECISIONS = ("float32", "bfloat16")
_TAKES = {"audio": "sound", "image": "images", "features": "ready-made features"}


class Model:
    """A finished run, as `uatr_jax.load` gives it.

    Reading a run executes nothing from it, since its files hold only names and numbers.

    Args:
        run: the run's folder.
        precision: "float32" or "bfloat16". By default it follows the run's `train.precision`.

    Attributes:
        medium: what it takes: "audio", "image" or ready-made "features".
        input_shape: the shape of one example in a batch for `model(batch)`.
        sample_rate: the rate of those examples in Hz, or None unless they are sound.

    Example:
        >>> model = uatr_jax.load(run)
        >>> model.medium, model.sample_rate, model.input_shape
        ('audio', 8000, (4000,))
    """

    def __init__(self, run: str | os.PathLike[str], precision: str | None = None) -> None:
        if precision is not None and precision not in PRECISIONS:
            raise UatrError(unknown_choice("precision", str(precision), PRECISIONS))
        self.precision = precision
        self.run = RunDir(Path(run))
        self.run.finished()
        manifest = self.run.manifest()
        self.task = task.named(manifest["task"])
        self.medium: str = manifest["medium"]
        self.input_shape: tuple[int, ...] = tuple(manifest["input_shape"])
        self.sample_rate: int | None = None
        if self.medium == "audio":
            self.sample_rate = self.run.config()["frontend"]["sample_rate"]

    def __repr__(self) -> str:
        return f"uatr_jax.load({str(self.run.path)!r})"

    @functools.cached_property
    @runtime.library_call()
    def predictor(self) -> Predictor:
        """Made on first use, so that a mistyped path is refused before any compiling."""
        predictor = self.task.load(self.run, self.precision)
        for caution in predictor.cautions:
            say(caution)
        return predictor

    @property
    def classes(self) -> list[str]:
        """The classes' names, in the order of the logits. A detector's are those of its boxes.

        Example:
            >>> uatr_jax.load(run).classes
            ['high', 'low']
        """
        if self.task.name == task.CLASSIFICATION:
            return self.run.finished()["classes"]
        return self.predictor.classes

    def _require_classifier(self, what: str) -> None:
        if self.task.name != task.CLASSIFICATION:
            raise UatrError(
                f"{self.run.path} holds a detector, which has no {what}. `predict` gives its boxes."
            )

    @functools.cached_property
    @runtime.library_call()
    def _differentiable(self) -> "Differentiable":
        self._require_classifier("network that gives logits")
        from uatr_jax.inference.differentiable import Differentiable

        return Differentiable(self.run)

    @functools.cached_property
    def network(self) -> "Network":
        """The trained Flax NNX module, in evaluation mode. It takes what `features` gives.

        It is a copy of your own: training it changes neither the run nor this model's predictions.

        Returns:
            A module from features to `Outputs(logits, embedding)`, before calibration.

        Example:
            >>> model = uatr_jax.load(run)
            >>> clips = np.random.default_rng(0).normal(size=(3, *model.input_shape))
            >>> logits, embedding = model.network(model.features(clips))
            >>> logits.shape
            (3, 2)
        """
        return self._differentiable.network()

    def features(self, batch: Any) -> "jax.Array":
        """Computes the network's input: the front end's features, scaled as in training.

        Args:
            batch: waveforms, images or ready-made features, as for `model(batch)`.

        Returns:
            An array with a row for each example. It is jittable and differentiable.

        Example:
            >>> model = uatr_jax.load(run)
            >>> clips = np.random.default_rng(0).normal(size=(3, *model.input_shape))
            >>> model.features(clips).shape  # Clips, mel bands, frames and channels.
            (3, 16, 16, 1)
        """
        return self._differentiable.features(batch)

    def __call__(self, batch: Any) -> "Outputs":
        """Runs the front end and the network as one pure function, in float32.

        It works under `jax.jit`, `jax.vmap` and `jax.grad`.

        Args:
            batch: an array of shape `[batch, *model.input_shape]`. Waveforms are at
                `model.sample_rate`, as floats or int16. Images are floats from 0 to 1 or uint8,
                and may be grey.

        Returns:
            `Outputs(logits, embedding)`. The logits are calibrated, so their softmax (or the loss's
            own scores) are `predict`'s, and the embedding is `embed`'s.

        Example:
            >>> import jax
            >>> model = uatr_jax.load(run)
            >>> clips = np.random.default_rng(0).normal(size=(3, *model.input_shape))
            >>> saliency = jax.jit(jax.grad(lambda clips: model(clips).logits[:, 0].sum()))
            >>> saliency(clips).shape
            (3, 4000)
        """
        return self._differentiable.outputs(batch)

    @runtime.library_call()
    def predict(
        self,
        paths: Any,
        *,
        sample_rate: int | None = None,
        skip_unreadable: bool = False,
        **options: Any,
    ) -> "pd.DataFrame":
        """Scores each window of sound or each image, or finds each image's boxes.

        Args:
            paths: files and folders, or data in memory: a NumPy, JAX or PyTorch array, a PIL
                image, or a batch, list or iterator of those. An array gives what the same sound or
                image gives from a file.
            sample_rate: the rate in Hz of sound that is given as arrays.
            skip_unreadable: whether to go on past a file or array that cannot be scored.
            **options: `hop_s`, the seconds from one window to the next; `channel`, counted from 0;
                `timestamp_format`, of the time in a file's name; and `unknown=False`, to name a
                class even for input unlike the training data. A detector takes `tile`, the side
                in pixels of what it searches as one scene, or "whole"; and `min_score`, in place
                of its run's threshold.

        Returns:
            The table that the `predict` command writes. Arrays are named `array[0]` and so on.
            `table.attrs` has each file's `verdicts` and `flags`, the `unreadable` files, and those
            in other formats that were `passed_over`.

        Example:
            >>> model = uatr_jax.load(run)
            >>> table = model.predict(recordings / "low/ship0/a.wav")
            >>> table[["start_s", "end_s", "label"]]
               start_s  end_s label
            0      0.0    0.5   low
            1      0.5    1.0   low
            2      1.0    1.5   low
            >>> wave = np.random.default_rng(0).normal(size=2 * 16_000)
            >>> len(model.predict(wave, sample_rate=16_000, hop_s=0.25))
            7
        """
        checked = self.options(**options)
        inputs, passed_over = self._inputs(paths, sample_rate, checked)
        predictor, notes = self.predictor, Notes(self.medium, passed_over)
        rows, verdicts = list[Any](), {}
        for finding in notes.readable(predictor.examine(inputs, checked)):
            rows += predictor.rows(finding)
            if self.medium != "features":
                verdict = zip(predictor.verdict_columns, predictor.verdict(finding), strict=True)
                verdicts[finding.name] = dict(verdict)
        table = notes.table(rows, predictor.columns(checked), skip_unreadable)
        table.attrs["verdicts"] = verdicts
        return table

    @runtime.library_call()
    def embed(
        self,
        paths: Any,
        *,
        sample_rate: int | None = None,
        skip_unreadable: bool = False,
        **options: Any,
    ) -> "tuple[pd.DataFrame, np.ndarray]":
        """Computes the network's embedding of each window or image.

        Args:
            paths: files, folders or arrays, as for `predict`.
            sample_rate: the rate in Hz of sound that is given as arrays.
            skip_unreadable: whether to go on past a file or array that cannot be read.
            **options: `hop_s`, `channel` and `timestamp_format`, as for `predict`.

        Returns:
            A table with `predict`'s file and time columns, and a float32 array with one row for
            each of its rows. `table.attrs` has `flags`, `unreadable` and `passed_over`.

        Example:
            >>> table, vectors = uatr_jax.load(run).embed(recordings / "low/ship0")
            >>> len(table), vectors.shape
            (6, (6, 64))
        """
        self._require_classifier("embedding")
        checked = self.options(**options)
        inputs, passed_over = self._inputs(paths, sample_rate, checked)
        predictor: Any = self.predictor
        notes, rows, vectors = Notes(self.medium, passed_over), list[Any](), bytearray()
        for finding in notes.readable(predictor.examine(inputs, checked, embed=True)):
            rows += predictor.place_rows(finding)
            vectors += finding.embeddings
        table = notes.table(rows, predictor.place_columns(checked), skip_unreadable)
        width = predictor.scorer.embedding_width
        return table, np.frombuffer(vectors, np.float32).reshape(len(table), width)

    def as_coco(
        self, table: "pd.DataFrame", ids_from: str | os.PathLike[str] | None = None
    ) -> list[dict[str, Any]]:
        """Converts a detector's boxes to COCO results.

        Args:
            table: what `predict` gave. For mAP, ask it for every candidate with `min_score=0`.
            ids_from: a COCO annotation file, whose ids the results then have. Without one, an
                image's id is its file's stem, and the categories count from 1 in `classes`.

        Returns:
            A list for `json.dump`, or for pycocotools' `loadRes`.

        Example:
            >>> model = uatr_jax.load(detector)
            >>> table = model.predict(scenes / "00002.png", min_score=0)
            >>> list(model.as_coco(table)[0])
            ['image_id', 'category_id', 'bbox', 'score', 'file_name', 'category_name']
        """
        files = list(map(Path, table.attrs.get("verdicts") or table["file"].unique()))
        ids = self.coco_ids(files, Path(ids_from).expanduser() if ids_from else None)
        return ids.of(table[self.predictor.columns(Options())].itertuples(index=False))

    def coco_ids(self, files: list[Path], ids_from: Path | None) -> "CocoResults":
        """What `as_coco` converts with. A scan makes it first, to refuse a file that misfits."""
        from uatr_jax.inference.coco_results import CocoResults

        if self.task.name != task.DETECTION:
            raise UatrError(f"COCO results are boxes, and {self.run.path} holds a classifier.")
        return CocoResults(files, self.classes, self.run.config()["data"]["rename"], ids_from)

    @runtime.library_call()
    def evaluate(self, *, data: "Dataset | None" = None, **keys: Any) -> dict[str, Any]:
        """Scores the run's own test set, or the whole of another dataset.

        Args:
            data: a `Dataset.from_arrays`. A run that was trained on arrays keeps no copy of them,
                so give them again for its own test set.
            **keys: `data.*` keys that describe a dataset, such as `name`, `path` and `rename`.

        Returns:
            The figures under `test`, and how the data `overlap` with what the run was trained on.

        Example:
            >>> uatr_jax.load(run).evaluate()["test"]["macro_f1"]
            1.0
        """
        from uatr_jax.inference.evaluation import evaluate

        return evaluate(self, keys, data)

    @runtime.library_call()
    def export(self, output: str | os.PathLike[str], *, overwrite: bool = False) -> float:
        """Writes a classifier or the learned detector as one ONNX file, from input to scores.

        Args:
            output: the `.onnx` file.
            overwrite: whether to replace a file that is not as an export left it.

        Returns:
            The largest difference between its scores under onnxruntime and JAX's.

        Example:
            >>> uatr_jax.load(run).export("model.onnx") < 1e-4
            True
        """
        from uatr_jax.inference.exporting import export

        self.check_output(target := Path(output).expanduser(), ".onnx")
        folder = OutputFolder(target.parent, overwrite)
        folder.check(target)
        difference = export(self.task.exportable(self.run), target)
        folder.record(target)
        return difference

    def options(self, **given: Any) -> Options:
        options = validate(Options, given, prefix="")
        for name in ("hop_s", "channel", "timestamp_format"):
            if self.medium != "audio" and getattr(options, name) is not None:
                raise UatrError(
                    f"{name} is for recordings, and this run takes {_TAKES[self.medium]}."
                )
        for name in ("tile", "min_score"):
            if self.task.name != task.DETECTION and getattr(options, name) is not None:
                raise UatrError(f"{name} is for a detector, and this run is a classifier.")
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

    def _inputs(
        self, given: Any, sample_rate: int | None, options: Options
    ) -> tuple[Iterable[Input], list[Path]]:
        """What is to be scored, and the files in other formats beside it."""
        paths, in_memory = arrays.paths_or_arrays(given)
        if sample_rate is not None and self.medium == "image":
            raise UatrError("sample_rate is for sound, and this run takes images.")
        if paths:
            if sample_rate is not None:
                raise UatrError("sample_rate is for arrays. A file states its own.")
            return find_inputs(paths, self.medium)
        if options.timestamp_format is not None:
            raise UatrError("timestamp_format reads a file's name, and an array has none.")
        if self.sample_rate:
            window_s = self.input_shape[0] / self.sample_rate
            return arrays.sounds(in_memory, sample_rate, window_s, options.channel), []
        if self.medium == "image":
            return arrays.pictures(in_memory), []
        if sample_rate is not None:
            say("This run knows no sample rate, so the arrays are scored as they are.")
        return arrays.features(in_memory, self.input_shape), []


@runtime.library_call()
def load(
    run: str | os.PathLike[str], config: str | Path | None = None, *, precision: str | None = None
) -> Model:
    """Opens a finished run. It needs no training data.

    Args:
        run: the run's folder.
        config: a config file, which is executed first. Only a run with a network, loss or front
            end of your own needs it, unless you have registered those already.
        precision: "float32" or "bfloat16", for the network in `predict`, `embed` and `evaluate`.
            By default it follows the run's `train.precision`.

    Returns:
        The model, with `predict`, `embed`, `evaluate`, `export` and its `network`.

    Example:
        >>> model = uatr_jax.load(run)
        >>> table = model.predict(recordings / "high")
        >>> table["label"].mode().item()
        'high'
    """
    if config:
        load_config(config)
    return Model(run, precision)
