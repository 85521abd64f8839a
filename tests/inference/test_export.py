import json
import os

import jax
import numpy as np
import pytest
import soundfile
from flax import nnx

import uatr_jax
from uatr_jax import frontends, models
from uatr_jax.inference import exporting
from uatr_jax.inference.card import Card
from uatr_jax.models import mobilevit
from uatr_jax.models.baselines import vit

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime", reason="comes with the onnx extra")
pytest.importorskip("jax2onnx", reason="comes with the onnx extra")

# One block of each kind converts as many do.
SHORTENED = {
    "mgfgnet.STAGES": ((64, 1, 8),),
    "mobilevit.SIZES": {"xxs": mobilevit.Size(2, (16, 24, 48), (64,))},
    "mobilevit.DEPTHS": (1,),
    "baselines.mobilenet.MobileNetV3Small.blocks": ((3, 16, 16, True, 2), (5, 72, 16, False, 1)),
    "baselines.mobilenet.MobileNetV3Small.relu_blocks": 1,
}


def test_the_file_alone_gives_what_predict_does_at_any_batch_size(model, audio_run, tmp_path):
    recording = audio_run.parent / "data/low/ship0/a.wav"
    assert model.export(tmp_path / "a.onnx") < 1e-3
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    facts = {
        key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()
    }
    assert (facts["classes"], facts["sample_rate"]) == (["high", "low"], 8000)
    clips = soundfile.read(recording, dtype="float32")[0].reshape(3, -1) + 0.03
    expected = model.predict(recording).filter(like="p_")
    for size in (1, 3):
        scores, novelty = session.run(None, {"waveform": clips[:size]})
        np.testing.assert_allclose(scores, expected[:size], atol=1e-4)
        assert (novelty < 1).all()
    for gain in (1e-7, 0.1, 10):
        scores, novelty = session.run(None, {"waveform": gain * clips})
        np.testing.assert_allclose(scores, expected, atol=1e-4)
        assert (novelty < 1).all()
    assert session.run(["novelty"], {"waveform": 0 * clips})[0].min() > 1
    assert jax.numpy.cumsum(np.ones(2), 0)[-1] == 2  # jax2onnx leaves one without this argument.


def test_a_file_that_disagrees_is_not_written(audio_run, tmp_path, monkeypatch):
    convert = exporting._one_example

    def wrongly(network):
        return convert(network._replace(arrays=[0.9 * array for array in network.arrays]))

    monkeypatch.setattr(exporting, "_one_example", wrongly)
    with pytest.raises(uatr_jax.UatrError, match="was not written"):
        uatr_jax.load(audio_run).export(tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_a_detector_is_refused(detector_run, tmp_path):
    with pytest.raises(uatr_jax.UatrError, match="holds a detector"):
        uatr_jax.load(detector_run).export(tmp_path / "a.onnx")


@pytest.mark.parametrize(
    ("front", "shape", "name", "sizes"),
    [
        ("cm3f", (11_025,), "bahtnet", {"width": 8, "groups": 4, "xcat_width": 16}),
        ("fefm", (11_025,), "mgfgnet", {"cafm_after": 3}),
        ("fused_vector", (11_025,), "cnn_lstm", {}),
        ("image", (40, 40, 3), "mobilevit", {"size": "xxs"}),
        ("lofar", (11_025,), "mobilenet_v3_small", {}),
        ("demon", (11_025,), "crnn", {}),
        ("image", (40, 40, 3), "dinov2", {}),
    ],
)
def test_front_ends_and_networks_convert(front, shape, name, sizes, monkeypatch):
    for table, shorter in SHORTENED.items():
        monkeypatch.setattr(f"uatr_jax.models.{table}", shorter)
    monkeypatch.setitem(vit.ViT.__init__.__kwdefaults__, "depth", 1)
    options = {} if front.endswith("vector") else {"image_size": 40}
    if front != "image":
        options["absolute_level"] = False
    frontend = frontends.build(front, **options)
    network = models.build(name, frontend.output_shape(shape), 3, **sizes)
    network.eval()
    graph, state = nnx.split(network)
    arrays, structure = jax.tree.flatten(state)

    def score(arrays, inputs):
        """Scaled up, because an untrained network's logits hardly move."""
        features = frontend(inputs)
        logits = nnx.merge(graph, structure.unflatten(arrays))(features / 50).logits
        return 10 * logits, 100 * abs(features).reshape(len(inputs), -1).mean(1)

    card = Card(list("abc"), frontend.medium, list(shape), frontend.reading, None, True, True, None)
    names, gap = ("scores", "novelty"), exporting._classifier_gap
    exportable = exporting.Exportable(card, arrays, score, names, {}, gap)
    converted = exporting._batched(exportable)
    assert exporting._difference(converted.SerializeToString(), exportable) < 1e-3
