"""How many windows change label, or come out as `unknown`, at another gain or response."""

import argparse
import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from scipy import signal

import uatr_jax


def amplified(decibels: float, sound: np.ndarray, rate: int) -> np.ndarray:
    return sound * 10 ** (decibels / 20)


def peak_normalised(sound: np.ndarray, rate: int) -> np.ndarray:
    return sound / np.abs(sound).max()


def tilted(db_an_octave: float, sound: np.ndarray, rate: int) -> np.ndarray:
    octaves = np.log2(np.fft.rfftfreq(len(sound), 1 / rate).clip(1) / 1000)
    spectrum = np.fft.rfft(sound - sound.mean())
    return np.fft.irfft(spectrum * 10 ** (db_an_octave * octaves / 20), len(sound))


def high_passed(sound: np.ndarray, rate: int) -> np.ndarray:
    sections = signal.butter(4, 20, "highpass", fs=rate, output="sos")
    return signal.sosfilt(sections, sound - sound.mean())


CHANGES = {
    **{f"{gain:+} dB": functools.partial(amplified, gain) for gain in (0, -120, -20, 10, 20)},
    "peak-normalised": peak_normalised,
    "+3 dB an octave": functools.partial(tilted, 3),
    "-3 dB an octave": functools.partial(tilted, -3),
    "20 Hz high-pass": high_passed,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gain", description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path, help="the folder that the run's split.csv refers to")
    parser.add_argument("--all-parts", action="store_true", help="and not the test set alone")
    options = parser.parse_args()
    model, split = uatr_jax.load(options.run), pd.read_csv(options.run / "split.csv")
    chosen = split if options.all_parts else split[split["part"] == "test"]
    truth = chosen.drop_duplicates("source").set_index("source")["label"]
    rows, usual = {}, None
    with tempfile.TemporaryDirectory() as folder:
        copies = [Path(folder, f"{number}.wav") for number in range(len(truth))]
        for name, change in CHANGES.items():
            for source, copy in zip(truth.index, copies, strict=True):
                sound, rate = soundfile.read(options.data / source)
                soundfile.write(copy, change(sound, rate), rate, "FLOAT")
            table = model.predict(copies)
            usual = table if usual is None else usual
            scores, usual_scores = table.filter(regex="^p_"), usual.filter(regex="^p_")
            top = scores.idxmax(axis=1).str.removeprefix("p_")
            wrong = top != truth.to_numpy()[[int(Path(file).stem) for file in table["file"]]]
            rows[name] = {
                "windows": len(table),
                "label changed": (table["label"] != usual["label"]).sum(),
                "wrong": wrong.sum(),
                "unknown": (table["label"] == "unknown").sum(),
                "wrong, not unknown": (wrong & (table["label"] != "unknown")).sum(),
                "largest change of a score": f"{(scores - usual_scores).abs().max(axis=None):.1g}",
            }
    print(options.run, pd.DataFrame(rows).T.to_string(), sep="\n")


if __name__ == "__main__":
    main()
