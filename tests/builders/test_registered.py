import numpy as np
import pytest
import tensorflow_datasets as tfds

from tests.support import RATE, texture, write_image, write_noise
from tfds_builders import Annotation, AudioClips, Catalog, ImageSet, Recording
from uatr_jax import UatrError, load_config, register
from uatr_jax.config import DataSettings
from uatr_jax.data import loading, splits

CLASSES = ["ferry", "tug"]
LABEL = tfds.features.ClassLabel(names=CLASSES)


def load(medium="audio", reading=None, **data):
    reading = reading or ({"sample_rate": RATE} if medium == "audio" else {"image_size": (60, 80)})
    data = DataSettings(**{"name": "mine", "clip_s": 0.5} | data)
    return loading.load_checked(data, medium, **reading)


def register_generator(features, generate, **info):
    """`features` is called as `_info` is, and `generate` takes the download manager."""

    class Mine(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            described = tfds.features.FeaturesDict(features())
            return tfds.core.DatasetInfo(builder=self, features=described, **info)

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples(dl_manager)}

        def _generate_examples(self, dl_manager):
            yield from generate(dl_manager)

    register("mine", Mine)


def sound(seed):
    return np.random.default_rng(seed).integers(-3000, 3000, RATE)


def test_an_ordinary_builder_gives_its_sound_labels_and_groups_and_is_never_stale():
    seeds = list(range(12))

    def features():
        audio = tfds.features.Audio(sample_rate=RATE)
        return {"audio": audio, "label": LABEL, "vessel": tfds.features.Text()}

    def generate(_):
        for key, seed in enumerate(seeds):
            label = [0, "tug"][key % 2]
            yield f"take/{key:02}", {"audio": sound(seed), "label": label, "vessel": key % 6}

    register_generator(features, generate)
    data = load(title="Harbour 2024")
    assert (data.classes, data.title, len(data)) == (CLASSES, "Harbour 2024", 24)
    assert data.labels.tolist() == [0, 0, 1, 1] * 6
    expected = sound(1)[4000:] / 2**15
    np.testing.assert_allclose(data.read([3])[0], expected - expected.mean(), atol=1e-6)
    assert splits.make(data, DataSettings()).leaks is False
    assert load().fingerprint == data.fingerprint
    seeds[1] = 0
    assert load().examples["group"].nunique() == 5


def test_an_ordinary_builder_gives_images_as_arrays_or_as_files_under_data_path(tmp_path):
    write_image(tmp_path / "one.png", texture(0)[::-1])

    def generate(manager):
        yield 0, {"picture": texture(0)[..., None], "kind": 0}
        yield 1, {"picture": manager.manual_dir / "one.png", "kind": 0}
        yield 2, {"picture": np.dstack([texture(1)] * 3) / 255, "kind": 1}

    features = {"picture": tfds.features.Image(), "kind": LABEL}
    register_generator(lambda: features, generate, supervised_keys=("picture", "kind"))
    data = load("image", path=tmp_path)
    np.testing.assert_allclose(255 * data.read([0, 2])[..., 0], [texture(0), texture(1)], atol=0.01)
    assert data.examples["group"].factorize()[0].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("generate", "medium", "message"),
    [
        (lambda _: [(0, {"label": 0})], "audio", "Example 0 .* lacks 'audio'"),
        (lambda _: [(0, {"audio": np.ones((2, 900)), "label": 0})], "audio", r"shape \(2, 900\)"),
        (lambda _: [(0, {"audio": sound(0), "label": 0})] * 2, "audio", "the same key"),
        (lambda _: [(0, {"audio": sound(0) * np.nan, "label": 0})], "audio", "train/0.wav: NaN"),
        (lambda _: [], "audio", "No recordings"),
        (lambda _: [], "image", "needs the features 'image' and 'label'"),
        (lambda _: 1 / 0, "audio", "failed: ZeroDivisionError"),
        (lambda manager: manager.download("http://127.0.0.1/a.zip"), "audio", "data.download=True"),
    ],
)
def test_a_faulty_builder_is_refused_with_the_cause(generate, medium, message):
    audio = tfds.features.Tensor(shape=(RATE,), dtype=np.float32)
    register_generator(lambda: {"audio": audio, "label": LABEL}, generate)
    with pytest.raises(UatrError, match=message):
        load(medium)


def test_a_subclass_of_audio_clips_lists_its_files_in_plain_terms(tmp_path):
    for name in ("tug_raven_1", "tug_raven_2", "ferry_queen_1", "whale_orca_1"):
        write_noise(tmp_path / f"{name}.wav")

    class Mine(AudioClips, skip_registration=True):
        @classmethod
        def list_recordings(cls, root, data):
            names = sorted(path.relative_to(root) for path in root.glob("*.wav"))
            listed = [Recording(name, *name.stem.split("_")[:2]) for name in names]
            return Catalog(root, "vessel", recordings=listed)

    register("mine", Mine)
    data = load(path=tmp_path, ignore="whale")
    assert data.files["group"].tolist() == ["queen", "raven", "raven"]
    assert "Left out, ignored (data.ignore) (1): whale_orca_1.wav" in data.summary
    with pytest.raises(UatrError, match="reads image files, not mine"):
        load("image", path=tmp_path)
    with pytest.raises(UatrError, match=r"data\.ignore: .* Did you mean 'whale'"):
        load(path=tmp_path, ignore="whales")
    with pytest.raises(UatrError, match="is taken"):
        register("deepship", Mine)


def test_an_ignored_class_leaves_the_crops_and_the_boxes_of_scenes(tmp_path):
    drawn = {"0.png": ("can", "wall", "tire"), "1.png": ("wall",)}
    boxes = ((1, 1, 20, 20), (5, 5, 70, 50), (30, 30, 60, 50))
    for seed, name in enumerate(drawn):
        write_image(tmp_path / name, texture(seed))

    class Mine(ImageSet, skip_registration=True):
        @classmethod
        def list_images(cls, root, scenes):
            listed = [
                Recording(name, "", annotation=Annotation(labels, boxes[: len(labels)]))
                for name, labels in drawn.items()
            ]
            return Catalog(root, "scene", recordings=listed)

    register("mine", Mine)
    crops = load("image", path=tmp_path, ignore="wall")
    assert crops.examples["label"].tolist() == crops.classes == ["can", "tire"]
    scenes = load("image", {"image_size": (16, 16), "scenes": True}, path=tmp_path, ignore=["wall"])
    assert scenes.examples["boxes"].tolist() == [[list(boxes[0]), list(boxes[2])], []]


def test_an_ignored_class_leaves_the_other_stretches_of_its_recording(tmp_path):
    write_noise(tmp_path / "a.wav", 1.5)
    (tmp_path / "list.csv").write_text("path,label,start_s\na.wav,1,0\na.wav,2,0.5\na.wav,3,1")
    data = load(name="folder", path=tmp_path / "list.csv", ignore=1, rename={"3": "tug"})
    assert data.examples[["start_s", "label"]].to_numpy().tolist() == [[0.5, "2"], [1, "tug"]]


def test_a_config_file_that_defines_a_builder_can_be_run_twice(tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "import tfds_builders, uatr_jax\n"
        "class Jetty(tfds_builders.Folder): pass\n"
        "uatr_jax.register('mine', Jetty)\n"
        "def get_config(): return {'data': {'name': 'mine'}}\n"
    )
    write_noise(tmp_path / "data/a/0.wav")
    write_noise(tmp_path / "data/b/0.wav")
    load_config(file)
    assert load(name=load_config(file).data.name, path=tmp_path / "data").classes == ["a", "b"]
