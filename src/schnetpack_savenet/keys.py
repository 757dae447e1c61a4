"""These are the keys of a batch that this package adds to SchNetPack's `properties`."""

SCALARS = "scalar_representation"  # (n_atoms, C)
VECTORS = "vector_representation"  # (n_atoms, 3, C)

# How far a run has come, from 0 to 1, as a tensor of one number. Only training adds it. As an
# input, and not an attribute of the model, it can change between the replays of a CUDA graph.
PROGRESS = "_training_progress"

# A batch that has this key is differentiated by its pair vectors only to sum the gradients, as for
# forces and stress. A kernel may then treat the two directions of a pair together.
SUMMED_GRADIENTS = "_summed_pair_gradients"


def per_atom_key(name: str) -> str:
    """Return where a head leaves the atoms' shares of `name`, which add up to it."""
    return f"{name}_per_atom"
