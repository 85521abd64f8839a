"""What the loop may rely on: of the papers' networks in full, and of a short one of each family."""

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from tests.models.checks import quick_jit
from tests.training.stepping import Stepping, batch_of
from uatr_jax import losses, models
from uatr_jax.io import files
from uatr_jax.models.classifier import Classifier, compute_in
from uatr_jax.ops import platform, precision
from uatr_jax.runs.checkpoints import by_name

# Odd sizes, and large enough that every attention layer has several keys.
SHAPES = {3: (45, 70, 3), 1: (192,)}
OWN_SHAPES = {"clap": (8, 70, 1)}
PAPER_LOSSES = {"bahtnet": "lmf", "mgfgnet": "taylor_mce"}
LABELS = np.array([[0, 1, 2, 0, 1, 2]])

# Shorter tables for the families whose full depth would take minutes to compile.
SHORTENED = {
    "clap": {"depths": (2, 1), "width": 16, "embedding_width": 32},
    "crnn": {},
    "csp_densenet": {"depths": (1, 2)},
    "csp_resnet18": {"depths": (1, 1)},
    "efficientnet_b0": {"stages": ((1, 3, 16, 1, 1), (6, 5, 24, 2, 2))},
    "mobilenet_v2_ca": {"stages": ((1, 16, 1, 1), (6, 24, 2, 2))},
    "mobilenet_v3_small": {
        "blocks": ((3, 16, 16, True, 2), (5, 72, 16, False, 1)),
        "relu_blocks": 1,
    },
    "resnet50": {"depths": (2, 1)},
    "swin_t": {"depths": (2, 1)},
    "vggish": {"stages": ((8, 1), (16, 2)), "dense_widths": (64, 32)},
    "vit": {},
    "yamnet": {"stages": ((64, 1, 2), (128, 1, 2))},
}
SHIPPED = sorted(models.NETWORKS.shipped)


@pytest.mark.parametrize(
    "name", ["bahtnet", "cnn_lstm", "mgfgnet", "mobilevit", "small_cnn", *SHORTENED]
)
def test_a_network_trains_every_parameter_fits_a_batch_and_evaluates_each_example_alone(
    name, monkeypatch
):
    for table, shorter in SHORTENED.get(name, {}).items():
        monkeypatch.setattr(models.NETWORKS.choices[name], table, shorter)
    options = {"size": "tiny", "depth": 1} if name == "vit" else {}
    shape = OWN_SHAPES.get(name, SHAPES[models.NETWORKS.choices[name].input_rank])
    x = np.random.default_rng(0).standard_normal((1, 6, *shape), np.float32)
    model = Classifier(
        models.build(name, shape, 3, **options), np.float32(0), np.float32(1), "float32"
    )
    loss = losses.build(PAPER_LOSSES.get(name, "cross_entropy"), (2, 2, 2))
    rate = 3e-3 if len(shape) == 1 or SHORTENED.get(name) else 5e-4
    stepping, batch = Stepping(model, loss, optax.adam, rate), batch_of(x, LABELS)
    state, _ = stepping.run(stepping.first_state(), batch)
    for parameter, gradient in by_name(state.optimizer[0].mu).items():  # A tenth of the first one.
        assert np.isfinite(gradient).all(), parameter
        assert np.abs(gradient).max() > 0, parameter

    for _ in range(200 if len(shape) == 1 else 50):
        state, _ = stepping.run(state, batch)
    graph, weights = nnx.graphdef(model), state.weights.of_model
    evaluate = quick_jit(lambda weights, x: nnx.merge(graph, *weights)(x))
    evaluation = evaluate(weights, x[0])
    assert (evaluation.logits.shape, evaluation.embedding.ndim) == ((6, 3), 2)
    np.testing.assert_array_equal(evaluation.logits.argmax(1), LABELS[0])

    beside_others = evaluate(weights, np.concatenate([x[0, :1], 50 * x[0, :0:-1]]))
    np.testing.assert_allclose(beside_others.embedding[0], evaluation.embedding[0], atol=1e-5)
    np.testing.assert_allclose(beside_others.logits[0], evaluation.logits[0], atol=1e-5)


# Of the names and shapes in a checkpoint. If one changes, stored runs need a migration.
STORED = {
    "bahtnet": "098239d150752662",
    "clap": "ff85741a27b96a78",
    "cnn_lstm": "58204a7138ed7300",
    "crnn": "44b127d74fe52ff5",
    "csp_densenet": "719c9657eef9c76c",
    "csp_resnet18": "d21f2a7a69c70fe1",
    "densenet121": "aceef4a03abeea24",
    "dinov2": "1b1c6f670c3ea7f2",
    "efficientnet_b0": "a6c2161d9504d668",
    "efficientnet_b1": "39520913ebc85727",
    "efficientnet_b2": "09411668f49ce504",
    "efficientnet_b3": "f9480f9c9fd0ec63",
    "mgfgnet": "976360c9d45559d3",
    "mobilenet_v1": "e099384701d7de15",
    "mobilenet_v2": "579dbc394ac2f0ec",
    "mobilenet_v2_ca": "627656c6f370f528",
    "mobilenet_v3_large": "f95be254b517c54d",
    "mobilenet_v3_small": "3fdcd1aa8bc3ecce",
    "mobilevit": "965b02c807ce4af9",
    "resnet101": "c8c3041d7bcbc82b",
    "resnet18": "45c6f548a6568e52",
    "resnet34": "d7df2666b707d775",
    "resnet50": "0c59a4d17285faeb",
    "small_cnn": "488f8c936ba72f23",
    "swin_t": "ba2b31c2f852dfc8",
    "vggish": "f00568aad2d1d3e0",
    "vit": "d5d4753c015734e3",
    "yamnet": "cd25496e23d80b86",
}


@pytest.mark.parametrize("name", SHIPPED)
def test_a_network_keeps_its_stored_names_and_takes_bfloat16(name):
    shape = OWN_SHAPES.get(name, SHAPES[models.NETWORKS.choices[name].input_rank])
    network, x = models.build(name, shape, 3), jax.ShapeDtypeStruct((2, *shape), jax.numpy.bfloat16)
    shapes = {key: leaf.shape for key, leaf in by_name(nnx.state(network)).items()}
    assert files.fingerprint(shapes) == STORED[name]
    network.eval()
    with platform.portable():
        compute_in(network, "bfloat16")
        traced, outputs = jax.make_jaxpr(
            lambda state, x: nnx.merge(nnx.graphdef(network), state)(x), return_shape=True
        )(nnx.state(network), x)
    assert outputs.logits.dtype == outputs.embedding.dtype == np.float32
    assert outputs.logits.shape == (2, 3)
    work = precision.multiply_adds(traced.jaxpr)
    assert work["bfloat16"] > 0.75 * work.total()
