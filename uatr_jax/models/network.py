"""What training asks of a network."""

from typing import ClassVar

from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.errors import UatrError
from uatr_jax.models.layers.parameters import Frozen
from uatr_jax.types import Keys, Outputs


class Network(nnx.Module):
    """A classifier, built as `Network(input_shape, num_classes, **options, rngs=rngs)`.

    Keyword-only arguments become the config's `model.*` keys, checked against their annotations.
    The attribute `head` is what starts afresh when the rest comes from another run.
    """

    input_rank: ClassVar[int] = 3
    """Axes of one example: 3 for `[height, width, channels]`, 1 for a vector."""
    hub_weights: ClassVar[str] = ""
    """The repository on the Hugging Face hub that `train.start_from=pretrained` means."""
    frozen = False

    def __call__(self, x: Float[Array, "b *shape"], keys: Keys = None) -> Outputs:
        raise NotImplementedError

    def freeze(self) -> None:
        """Leaves only the head to be trained."""
        self.frozen = True
        for path, layer in list(nnx.iter_modules(self)):
            for name, value in list(vars(layer).items()):
                if isinstance(value, nnx.Param) and (*path, name)[0] != "head":
                    setattr(layer, name, Frozen(value[...]))
        if not nnx.state(self, nnx.Param):
            raise UatrError(f"train.frozen needs a `head`, which {type(self).__name__} lacks.")

    def penalty(self) -> Float[Array, ""] | float:
        """A regulariser, added to the mean loss of each batch."""
        return 0.0

    def refit(self, embeddings: Float[Array, "n width"]) -> None:
        """Adapts to the embeddings of training examples, at the points in `train.refit_at`."""
