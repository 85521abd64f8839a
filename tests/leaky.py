"""Datasets that leak unless their twins are found. Each writer gives every file's true origin."""

import numpy as np
import soundfile
import soxr
from PIL import Image

from tests.support import RATE, texture, write_image
from uatr_jax.config import DataSettings
from uatr_jax.data import loading

PITCHES = {"high": 700, "low": 300}


def load_sounds(path, **settings):
    data = DataSettings(name="folder", path=path, clip_s=0.5, **settings)
    return loading.load(data, "audio", sample_rate=RATE)


def load_images(path):
    return loading.load(DataSettings(name="folder", path=path), "image", image_size=(8, 8))


def hum(label, number, seconds):
    """Noise and one tone, a few hertz from that of the next number."""
    rng = np.random.default_rng([PITCHES[label], number])
    time = np.arange(seconds * RATE) / RATE
    tone = np.sin(2 * np.pi * (PITCHES[label] + 3.3 * number) * time)
    return 0.1 * tone + rng.normal(0, 0.02, len(time))


def write_sound(root, name, sound, rate=RATE):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(root / name, sound, rate)
    return name


def write_pieces(root, name="{label}/pass{number}_{piece:03}.wav", sound=hum, passes=5, seconds=1):
    origins = {}
    for label in PITCHES:
        for number in range(passes):
            for piece, own in enumerate(np.split(sound(label, number, 4 * seconds), 4)):
                count = 4 * number + piece
                fields = dict(label=label, number=number, piece=piece, count=count)
                own_name = name.format(scrambled=f"{count * 7919 % 101:x}z", **fields)
                origins[write_sound(root, own_name, own)] = label, number
    return origins


def write_copies(root):
    origins, rng = {}, np.random.default_rng(0)
    for label in PITCHES:
        for number in range(4):
            sound = hum(label, number, 8)
            for suffix, copy, rate in (
                ("wav", sound, RATE),
                ("wav", sound[RATE + 137 : 5 * RATE] / 20, RATE),
                ("mp3", sound, RATE),
                ("flac", soxr.resample(sound[999:], RATE, 11_025), 11_025),
            ):
                name = f"{label}/{rng.bytes(4).hex()}.{suffix}"
                origins[write_sound(root, name, copy, rate)] = label, number
    return origins


def write_turned(root, scenes=12, suffix="jpg"):
    """Each scene as three augmenters turn it: with blank corners, enlarged to fit, and cropped."""
    origins, rng = {}, np.random.default_rng(0)
    for number in range(scenes):
        image = Image.fromarray(texture(number, (120, 150)))
        first, second, third = rng.uniform(-15, 15, 3)
        for copy in (
            image.rotate(first, Image.Resampling.BILINEAR),
            image.rotate(second, Image.Resampling.BILINEAR, expand=True),
            image.rotate(third, Image.Resampling.BILINEAR).crop((15, 12, 135, 108)),
        ):
            name = f"{'ab'[number % 2]}/{rng.bytes(4).hex()}.{suffix}"
            write_image(root / name, copy)
            origins[name] = number
    return origins


def write_video(root, frames=160):
    """A fixed sensor's frames of a scene that changes slowly, with each frame's number."""
    background, changing, numbers = 2.0 * texture(0, (64, 64)), 0, {}
    for number in range(frames):
        changing = 0.9 * changing + np.sqrt(1 - 0.9**2) * (texture(number + 1, (64, 64)) - 128.0)
        name = f"{'ab'[2 * number // frames]}/{number}.png"
        write_image(root / name, ((background + changing) / 2).clip(0, 255).astype(np.uint8))
        numbers[name] = number
    return numbers


def partition(keys):
    """The sets of names that share a value in `keys`."""
    return {frozenset(name for name in keys if keys[name] == key) for key in keys.values()}


def groups_of(data):
    return partition(dict(zip(data.examples["source"], data.examples["group"], strict=True)))
