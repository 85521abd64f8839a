"""A small network learns from a finished run (Hinton et al. 2015).

python -m uatr_jax.train --config=examples/distillation.py --config.objective.teacher=RUN
"""

import jax
import optax

import uatr_jax
from uatr_jax.objectives import Objective


class Distillation(Objective):
    def __init__(self, context, *, teacher: str, temperature: float = 4.0, weight: float = 0.5):
        if context.multi_label:
            raise uatr_jax.UatrError("This objective matches softmaxes, so it needs single labels.")
        model = context.load(teacher)  # Refused if it has learnt from this run's test set.
        self.teacher_logits = context.per_example(lambda inputs: model(inputs).logits)
        self.temperature, self.weight = temperature, weight

    def __call__(self, model, batch, key, progress):
        outputs = model(batch.inputs)
        taught = self.teacher_logits[batch.indices]
        divergence = optax.losses.kl_divergence(
            jax.nn.log_softmax(outputs.logits / self.temperature),
            jax.nn.softmax(taught / self.temperature),
        ).mean()
        hard = model.loss(outputs, batch.labels).mean()
        loss = (1 - self.weight) * hard + self.weight * self.temperature**2 * divergence
        agreement = (outputs.logits.argmax(1) == taught.argmax(1)).mean()
        return loss, {"divergence": divergence, "agreement": agreement}


def get_config():
    uatr_jax.register("distillation", Distillation)
    config = uatr_jax.load_config("configs/bahtnet.py")
    config.model, config.loss = dict(name="small_cnn"), dict(name="cross_entropy")
    config.objective = dict(name="distillation")
    return config
