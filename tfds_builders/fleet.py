"""Simulated ship noise: vessels drawn from their class, passing a hydrophone in open water.

The ranges are plausible for each kind of ship; they are not fitted to any recording.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

SAMPLE_RATE = 22_050
SOUND_SPEED = 1500.0  # m/s

Range = tuple[float, float]


class Design(NamedTuple):
    shaft_hz: Range
    blades: tuple[int, ...]
    gear: Range
    """Engine turns for one turn of the shaft."""
    firings: tuple[float, ...]
    """Cylinder firings in one turn of the engine."""
    cavitation_peak_hz: Range
    whine_hz: Range
    """Pumps, generators or gear mesh: a line that does not follow the speed."""
    draught_m: Range
    speed_mps: Range


DESIGNS = {
    "cargo": Design((1.5, 2.0), (5, 6), (1, 1), (8, 9, 10), (50, 90), (230, 400), (6, 9), (8, 11)),
    "passenger": Design(
        (2.6, 3.8), (4, 5), (2.5, 3.5), (4, 6), (130, 260), (600, 1000), (3, 5), (8, 11)
    ),
    "tanker": Design((1.1, 1.6), (4,), (1, 1), (5, 6, 7), (28, 55), (110, 240), (7, 11), (5, 7.5)),
    "tug": Design(
        (3.5, 5.5), (3, 4), (4.5, 6), (4, 6, 8), (240, 520), (900, 1500), (2, 3.5), (3, 6)
    ),
}


@dataclasses.dataclass(frozen=True)
class Vessel:
    """What stays the same from one pass to the next."""

    shaft_hz: float
    blades: int
    engine_hz: float
    firings: float
    cavitation_peak_hz: float
    whine_hz: float
    draught_m: float
    speed_mps: float
    modulation: float
    line_gains_db: np.ndarray
    """How strongly this hull radiates each harmonic: `[family of lines, harmonic]`."""


def draw_vessel(design: Design, rng: np.random.Generator) -> Vessel:
    shaft_hz = rng.uniform(*design.shaft_hz)
    return Vessel(
        shaft_hz=shaft_hz,
        blades=rng.choice(design.blades),
        engine_hz=shaft_hz * rng.uniform(*design.gear),
        firings=rng.choice(design.firings),
        cavitation_peak_hz=rng.uniform(*design.cavitation_peak_hz),
        whine_hz=rng.uniform(*design.whine_hz),
        draught_m=rng.uniform(*design.draught_m),
        speed_mps=rng.uniform(*design.speed_mps),
        modulation=rng.uniform(0.2, 0.6),
        line_gains_db=rng.normal(0, 4, (4, 10)),
    )


def _unit(signal: np.ndarray) -> np.ndarray:
    return signal / signal.std()


def _filtered(signal: np.ndarray, response: np.ndarray) -> np.ndarray:
    return np.fft.irfft(np.fft.rfft(signal) * response, len(signal))


def _radiated(
    vessel: Vessel, clock: np.ndarray, hz: np.ndarray, throttle: float, rng: np.random.Generator
) -> np.ndarray:
    """Tonals, and cavitation that swells as each blade passes, at the ship's times `clock`."""
    shaft_hz = throttle * vessel.shaft_hz
    families = (  # Fundamental, harmonics, and level against the cavitation.
        (shaft_hz, 3, 0.15),
        (shaft_hz * vessel.blades, 6, 0.4),
        (throttle * vessel.engine_hz * vessel.firings, 10, 0.4),
        (vessel.whine_hz, 2, 0.2),
    )

    def line(frequency: float) -> np.ndarray:
        turns = (frequency * clock + rng.uniform()) % 1
        return np.sin(2 * np.pi * turns.astype(np.float32))

    tonals = sum(
        level * 10 ** (gains[order - 1] / 20) / order**0.7 * line(order * fundamental)
        for (fundamental, harmonics, level), gains in zip(
            families, vessel.line_gains_db, strict=True
        )
        for order in range(1, harmonics + 1)
    )
    relative = hz / vessel.cavitation_peak_hz  # Rises to its peak, then falls 6 dB an octave.
    hiss = _unit(_filtered(rng.standard_normal(len(clock)), relative / (1 + relative**2)))
    swell = 1 + vessel.modulation * (line(shaft_hz * vessel.blades) + 0.4 * line(shaft_hz))
    return tonals + swell * hiss


def _channel(hz: np.ndarray, distance: float, source_depth: float, depth: float) -> np.ndarray:
    """The direct path, its inverted image in the surface (Lloyd's mirror), and a bottom bounce."""
    khz2 = (hz / 1000) ** 2
    thorp_db_per_km = 0.11 * khz2 / (1 + khz2) + 44 * khz2 / (4100 + khz2)
    heights = (depth - source_depth, depth + source_depth, 1.4 * depth)
    lengths = np.hypot(distance, heights)
    paths = sum(
        gain / length * np.exp(-2j * np.pi * hz * (length - lengths[0]) / SOUND_SPEED)
        for gain, length in zip((1.0, -0.8, 0.3), lengths, strict=True)
    )
    return paths * 10 ** (-thorp_db_per_km * distance / 1000 / 20)


def record_pass(vessel: Vessel, seconds: float, rng: np.random.Generator) -> np.ndarray:
    """One pass at its own speed, range, sea state and gain, none of which depends on the class."""
    samples = round(seconds * SAMPLE_RATE)
    time, hz = np.arange(samples) / SAMPLE_RATE, np.fft.rfftfreq(samples, 1 / SAMPLE_RATE)
    throttle, closest, depth = rng.uniform(0.9, 1.1), rng.uniform(200, 1200), rng.uniform(60, 150)
    along = rng.uniform(-500, 500) + throttle * vessel.speed_mps * (time - seconds / 2)
    distance = np.hypot(closest, along)

    source = _radiated(vessel, time - distance / SOUND_SPEED, hz, throttle, rng)  # With Doppler.
    ship = _filtered(source, _channel(hz, distance.mean(), vessel.draught_m, depth)) / distance
    wind, far_shipping = rng.uniform(0.1, 0.5) / (1 + hz / 500) ** 0.85, 1 / (1 + (hz / 60) ** 2)
    ambient = _filtered(rng.standard_normal(samples), wind + far_shipping)
    snr_db, level_db = rng.uniform(5, 20), rng.uniform(-45, -25)
    mixture = _unit(_unit(ship) + 10 ** (-snr_db / 20) * _unit(ambient))
    return (10 ** (level_db / 20) * mixture).astype(np.float32)
