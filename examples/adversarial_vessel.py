"""A second head names the vessel, and the network learns to defeat it (Ganin et al. 2016)."""

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import uatr_jax
from uatr_jax.objectives import Objective


class VesselAdversary(Objective):
    def __init__(self, context, *, strength: float = 1.0):
        if context.multi_label:
            raise uatr_jax.UatrError("This objective needs one class, and one vessel, for a clip.")
        self.strength, self.classes = strength, len(context.classes)
        inputs = context.embedding_size + self.classes
        self.head = nnx.Linear(inputs, len(context.groups), rngs=context.rngs)

    def __call__(self, model, batch, key, progress):
        outputs = model(batch.inputs)
        # The same values, whose gradient is reversed, and more strongly as the run goes on.
        held = jax.lax.stop_gradient(outputs.embedding)
        embedding = held - self.strength * jnp.tanh(5 * progress) * (outputs.embedding - held)
        # A vessel has one class. The head is told it, or the network would hide the class too.
        guesses = self.head(jnp.hstack([embedding, jax.nn.one_hot(batch.labels, self.classes)]))
        vessel_loss = optax.softmax_cross_entropy_with_integer_labels(guesses, batch.groups)
        loss = (model.loss(outputs, batch.labels) + vessel_loss).mean()
        return loss, {
            "accuracy": (outputs.logits.argmax(1) == batch.labels).mean(),
            "vessel_accuracy": (guesses.argmax(1) == batch.groups).mean(),
        }


def get_config():
    uatr_jax.register("vessel_adversary", VesselAdversary)
    config = uatr_jax.load_config("configs/bahtnet.py")
    config.objective = dict(name="vessel_adversary")
    return config
