"""Trains on simulated ships at simulated sites, and scores new sites and other sounds."""

import argparse
import dataclasses
import tempfile
from typing import Self

import numpy as np
import pandas as pd
from scipy import signal

import uatr_jax
from tfds_builders import fleet
from uatr_jax.inference.model import Model

RATE, SECONDS, PASSES, NEW_SITES = fleet.SAMPLE_RATE, 5, 3, 6
TIME = np.arange(SECONDS * RATE) / RATE
HERTZ = np.fft.rfftfreq(len(TIME), 1 / RATE)


def _filtered(sound: np.ndarray, gains: np.ndarray) -> np.ndarray:
    filtered = np.fft.irfft(np.fft.rfft(sound) * gains, len(TIME))
    return filtered / filtered.std()


def _sea_noise(rng: np.random.Generator, slope: float = 0.7) -> np.ndarray:
    return _filtered(rng.standard_normal(len(TIME)), (1 + HERTZ / 100) ** -slope)


@dataclasses.dataclass(frozen=True)
class Site:
    """A hydrophone with a tilt, three resonances and a high-pass, in its own noise and hum."""

    gains: np.ndarray
    noise_slope: float
    noise_db: float
    hum_hz: float

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        octaves = np.log2(HERTZ.clip(8) / 300)
        decibels = rng.uniform(-3, 3) * octaves
        for _ in range(3):
            distance = (octaves - rng.uniform(-3, 5)) / rng.uniform(0.4, 1.2)
            decibels += rng.normal(0, 4) * np.exp(-(distance**2) / 2)
        ratio = (HERTZ / rng.choice([2, 10, 20, 40])) ** 2
        gains = 10 ** (decibels / 20) * ratio / np.hypot(1, ratio)
        return cls(gains, rng.uniform(0.2, 1), rng.uniform(-25, -10), rng.uniform(50, 3000))

    def record(self, sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = _sea_noise(rng, self.noise_slope) + 0.2 * np.sin(2 * np.pi * self.hum_hz * TIME)
        heard = sound / sound.std() + 10 ** (self.noise_db / 20) * noise
        return (0.05 * _filtered(heard, self.gains)).astype(np.float32)


def ships(vessels_a_class: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "label": label,
            "vessel": f"{label} {number}",
            "number": number,
            "sound": fleet.record_pass(vessel, SECONDS, rng),
        }
        for label, design in fleet.DESIGNS.items()
        for number in range(vessels_a_class)
        for vessel in [fleet.draw_vessel(design, rng)] * PASSES
    )


def other_sounds(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """One draw of each kind of sound that is no ship."""
    whistle = signal.chirp(TIME % 1, rng.uniform(2000, 4000), 1, rng.uniform(5000, 9000))
    clicks = (rng.random(len(TIME)) < 2e-3) * rng.laplace(scale=30, size=len(TIME))
    turns = np.cumsum(rng.uniform(100, 250) * (1 + 0.3 * np.sin(3 * TIME))) / RATE
    moan = 2 * signal.sawtooth(2 * np.pi * turns) * (np.sin(4 * TIME + rng.uniform(0, 6)) > 0)
    sea = _sea_noise(rng)
    return {
        "silence": 0 * TIME,
        "white noise": rng.standard_normal(len(TIME)),
        "sea noise": sea,
        "tone": np.sin(2 * np.pi * rng.uniform(200, 4000) * TIME) + 0.01 * sea,
        "whistles": whistle * (TIME % 1 < 0.6) + 0.5 * sea,
        "clicks": clicks + 0.5 * sea,
        "moans": moan + 0.5 * sea,
    }


def _heard(table: pd.DataFrame, sites: list[Site], rng: np.random.Generator) -> list[np.ndarray]:
    """Each vessel passes one of the sites."""
    return [sites[row.number % len(sites)].record(row.sound, rng) for row in table.itertuples()]


def _scores(model: Model, sounds: list[np.ndarray], labels: np.ndarray) -> dict[str, float]:
    table = model.predict(sounds, sample_rate=RATE)
    top = table.filter(regex="^p_").idxmax(axis=1).str.removeprefix("p_")
    return {"accuracy": (top == labels).mean(), "unknown": (table["label"] == "unknown").mean()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sites", description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--sites", type=int, default=3, help="in training")
    parser.add_argument("--epochs", type=int, default=25)
    parser.add_argument("--seed", type=int, default=7)
    given = parser.parse_args()
    uatr_jax.tune_process()
    rng = np.random.default_rng(given.seed)
    known, unheard = ships(24, rng), ships(6, rng)
    new_sites = [Site.draw(rng) for _ in range(NEW_SITES)]
    others = pd.DataFrame(other_sounds(rng) for _ in range(6))
    sites = [Site.draw(rng) for _ in range(given.sites)]
    data = uatr_jax.Dataset.from_arrays(
        _heard(known, sites, rng), known["label"], known["vessel"], sample_rate=RATE
    )
    changes = {"data.fractions": "0.7,0.2,0.1", "train.epochs": given.epochs}
    config = uatr_jax.load_config(given.config, changes | {"train.batch_size": 16})
    with tempfile.TemporaryDirectory() as run:
        result = uatr_jax.train_and_evaluate(config, run, data=data)
        model, labels = uatr_jax.load(run), unheard["label"].to_numpy()
        rows = {"training sites": _scores(model, _heard(unheard, sites, rng), labels)}
        elsewhere = [sound for site in new_sites for sound in _heard(unheard, [site], rng)]
        rows["new sites"] = _scores(model, elsewhere, np.tile(labels, NEW_SITES))
        for kind, sounds in others.items():
            found = model.predict(list(sounds), sample_rate=RATE)["label"]
            rows[str(kind)] = {"unknown": (found == "unknown").mean()}
    print(f"{given.config}, {given.sites} site(s); accepts others: ", end="")
    print(result["accepts_other_responses"], pd.DataFrame(rows).T.round(3), sep="\n")


if __name__ == "__main__":
    main()
