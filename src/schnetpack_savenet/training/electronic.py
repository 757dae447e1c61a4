"""Total charge and spin become inputs where the training data have several values of them."""

from typing import Any

from schnetpack import properties
from schnetpack.model import NeuralNetworkPotential
from schnetpack.nn import ElectronicEmbedding

from ..data.module import CachedDataModule
from ..protocols import TakesChargeAndSpin, follows
from .description import conditions_in


def embedded(model: NeuralNetworkPotential) -> list[str]:
    """Return the names of the conditions, total charge or spin, that are inputs of `model`."""
    embeddings = getattr(model.representation, "electronic_embeddings", ())
    return [each.property_key for each in embeddings if isinstance(each, ElectronicEmbedding)]


def add_embeddings(
    model: NeuralNetworkPotential, architecture: dict[str, Any], data: CachedDataModule
) -> None:
    """Give `model` an embedding of each condition that varies, and record it in `architecture`.

    A new embedding starts at zero, so a pretrained model is not disturbed.
    """
    net = model.representation
    if not follows(net, TakesChargeAndSpin):
        return
    for name, values in conditions_in(data).items():
        if len(values) > 1 and name not in embedded(model):
            arguments = {
                "property_key": name,
                "num_features": net.embedding_width,
                "is_charged": name == properties.total_charge,
                # Its softmax spans the batch. The default would let molecules affect each other.
                "epsilon": 1e-30,
            }
            net.electronic_embeddings.append(ElectronicEmbedding(**arguments))
            config = architecture["representation"]
            embedding = {"_target_": "schnetpack.nn.ElectronicEmbedding", **arguments}
            earlier = config.get("electronic_embeddings") or []
            config["electronic_embeddings"] = [*earlier, embedding]
