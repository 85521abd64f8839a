"""The papers' classifiers as their configs have them on real data. Needs no data, and no TFDS."""

import dataclasses
import math

import numpy as np

from uatr_jax import frontends, load_config, losses, models, objectives, optimizers
from uatr_jax.components.recipe import resolve
from uatr_jax.config import OptimizerSettings, Settings
from uatr_jax.data import transforms
from uatr_jax.models.classifier import Classifier
from uatr_jax.optimizers import schedules
from uatr_jax.training.batches import Batches
from uatr_jax.training.stack import Job
from uatr_jax.training.state import Constants, TrainState
from uatr_jax.training.step import Step

CLASSES = 4
DEEPSHIP_CLIPS = 33_700
CONSTANTS = Constants.of(seed=0, total_steps=10**6, class_counts=(1,) * CLASSES)
# Each network's config, and the dataset that gives it its paper's size.
CONFIGS = {
    "cnn_lstm": ("configs/cnn_lstm.py", "shipsear"),
    "bahtnet": ("configs/bahtnet.py", "deepship"),
    "mgfgnet": ("configs/mgfgnet.py", "deepship"),
    "mobilevit": ("configs/sonar_mobilevit.py", "sctd"),
}
# Inputs small enough for a CPU to try everything in minutes.
TINY: dict[str, dict[str, object]] = {
    "cnn_lstm": {"data.clip_s": 1, "frontend.name": "mfcc_vector", "train.batch_size": 4},
    "bahtnet": {"data.clip_s": 1, "frontend.n_bins": 32, "train.batch_size": 4},
    "mgfgnet": {"data.clip_s": 1, "frontend.image_size": 32, "train.batch_size": 4},
    "mobilevit": {"frontend.image_size": 32, "train.batch_size": 4},
}
# An epoch to time has this many steps, or as many as have this much input.
MOST_STEPS, MOST_INPUT_BYTES = 62, 1e9


@dataclasses.dataclass(frozen=True)
class Paper:
    settings: Settings
    tiny: bool

    @classmethod
    def named(cls, name: str, tiny: bool = False) -> "Paper":
        file, dataset = CONFIGS[name]
        overrides = {"data.name": dataset} | (TINY[name] if tiny else {})
        return cls(resolve(load_config(file, overrides)), tiny)

    @property
    def frontend(self) -> frontends.FrontEnd:
        return frontends.build(**self.settings.frontend)

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.frontend.input_shape(self.settings.data)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of what the network takes."""
        return self.frontend.output_shape(self.inputs)

    @property
    def steps_to_time(self) -> int:
        step_bytes = 4 * self.settings.train.batch_size * math.prod(self.shape)
        return 2 if self.tiny else min(MOST_STEPS, int(MOST_INPUT_BYTES / step_bytes))

    def network(self) -> models.Network:
        return models.build(input_shape=self.shape, num_classes=CLASSES, **self.settings.model)

    def job(self, examples: int) -> Job:
        shape, labels = self.frontend.compact_shape(self.inputs), np.arange(examples) % CLASSES
        return job_of(labels, shape, self.settings.train.batch_size, self.settings.optimizer)

    def step(self, precision: str) -> tuple[Step, TrainState]:
        """What the train command compiles, and the state that it starts from."""
        settings, frontend = self.settings, self.frontend
        ones = np.ones(frontend.scaling_shape(self.inputs), np.float32)
        model = Classifier(self.network(), 0 * ones, ones, precision, frontend.resize)
        objective = objectives.Stateless(objectives.supervised, mixup=settings.augment.mixup)
        optimizer = optimizers.build(settings.optimizer)
        step = Step(
            model,
            objective,
            optimizer,
            [losses.build(class_counts=(1,) * CLASSES, **settings.loss)],
            transforms.Pipeline(settings.augment, frontend, self.inputs),
        )
        return step, TrainState.first(model, objective, optimizer)


def job_of(
    labels: np.ndarray, shape: tuple[int, ...], batch_size: int, optimizer: OptimizerSettings
) -> Job:
    rows = np.arange(len(labels), dtype=np.int32)
    batches = Batches(rows, labels.astype(np.int32), rows, shape, batch_size)
    return Job(CONSTANTS, batches, schedules.build(optimizer, int(CONSTANTS.total_steps)))
