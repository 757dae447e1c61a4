"""Representations and heads say here what they need and what they give.

Training and inference ask only through these protocols, so a module of your own is treated like
one of ours. Each is optional: a plain SchNetPack module that follows none of them works too.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeGuard

from torch import Tensor, nn
from typing_extensions import get_protocol_members


def follows[P](module: object, protocol: type[P]) -> TypeGuard[P]:
    """Say whether `module` has every member of `protocol`.

    `isinstance` would not do, since it overlooks the buffers and children of a torch module.
    """
    return all(hasattr(module, name) for name in get_protocol_members(protocol))


def declares(module: object, protocol: type, flag: str) -> bool:
    """Say whether `module` follows `protocol`, and its own class sets that flag of it.

    Such a flag is a promise that a subclass might break, so an inherited one does not count.
    """
    return follows(module, protocol) and flag in vars(type(module)) and bool(getattr(module, flag))


# Representations


@dataclass(frozen=True)
class Needs:
    """A representation needs these things. The defaults are those of SchNetPack's.

    Attributes:
        neighbor_list: whether it takes the pairs within a cutoff.
        stated_bonds: whether it reads the bonds that a SMILES or an SDF file states.
        other_inputs: whether it takes inputs that `Atoms` do not have, such as velocities.
        transforms: what it would otherwise work out for every batch. Training runs these once.
        progress_until: up to this share of a run, training adds `keys.PROGRESS` to its inputs.
        why_no_derivatives: the reason, if its energy has no meaningful forces.
    """

    neighbor_list: bool = True
    stated_bonds: bool = False
    other_inputs: bool = False
    transforms: Sequence[nn.Module] = ()
    progress_until: float = 0.0
    why_no_derivatives: str | None = None


class HasNeeds(Protocol):
    """This representation needs something else than SchNetPack's do."""

    @property
    def needs(self) -> Needs: ...


def needs_of(representation: nn.Module) -> Needs:
    """Return what the representation says that it needs, or the defaults."""
    return representation.needs if follows(representation, HasNeeds) else Needs()


@dataclass(frozen=True)
class DataSummary:
    """This is what a representation may ask about the training set."""

    has_bonds: bool  # whether every structure states them
    is_periodic: bool  # whether any is
    distance_unit: str


class AdaptsToData(Protocol):
    """This representation has settings that the training data decide."""

    def adapt(self, data: DataSummary) -> dict[str, Any]:
        """Settle them, and return the constructor's arguments that the model file must record."""


class TakesChargeAndSpin(Protocol):
    """Where charge or spin vary, training appends embeddings of this width to this list."""

    electronic_embeddings: nn.ModuleList

    @property
    def embedding_width(self) -> int: ...


class LocalFeatures(Protocol):
    """This representation can be compiled together with a `LocalEnergy`, for simulations."""

    backend: str  # one of `compiler.BACKENDS`

    @property
    def is_local(self) -> bool:
        """This says that the positions enter only through the pair vectors. See `declares`."""

    def local_arguments(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        """Return the arguments `s` and `first_phi` of `encode`, which no position enters."""

    def encode(self, pairs: Any, s: Tensor, *, first_phi: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the atoms' scalars and vectors, by code that the compiler can trace."""


# Heads


@dataclass(frozen=True)
class Quantity:
    """A head gives this quantity.

    Attributes:
        key: its name among the model's outputs.
        needs_origin: whether it is made from the positions themselves, as a dipole is. A periodic
            structure then has none.
        dipole: "vector" or "length" for a dipole moment, which is served in e Å.
        charges_key: where the head leaves partial charges in e that go with the dipole.
        derivative_of: for forces and stress, the key of the energy. Inference leaves such a head
            out, and differentiates on demand.
        follows_handedness: whether a left-handed cell flips its sign, which training mends.
        per_atom: whether each atom has a value.
        elements: the atomic numbers of the atoms that have one, if not all do. Others get NaN.
    """

    key: str
    needs_origin: bool = False
    dipole: str | None = None
    charges_key: str | None = None
    derivative_of: str | None = None
    follows_handedness: bool = False
    per_atom: bool = False
    elements: Sequence[int] | None = None


class Head(Protocol):
    """This head says what it gives. The first quantity is the one that it is trained on."""

    @property
    def quantities(self) -> Sequence[Quantity]: ...


class OptionalHead(Protocol):
    """This head can be left out, or cut down, where the data have no labels for it."""

    def settings_for(self, wanted: Collection[str]) -> dict[str, Any] | None:
        """Give only the `wanted` outputs from now on.

        Returns the constructor's arguments that say so, or None if the head is not needed at all.
        """


class HasReferences(Protocol):
    """This head gives the sum over atoms of weight * (references[element] + scale * network).

    Training fits the references and the scale, unless the head is a `Transform` with a `datamodule`
    method of its own. Fine-tuning hands them over, and moves them to the new data's zero.
    """

    output_key: str
    references: Tensor  # (100,) a buffer in float64, by atomic number
    scale: Tensor

    def weights(self, inputs: dict[str, Tensor]) -> Tensor:
        """Return how much each atom counts, (n_atoms,)."""

    def __call__(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]: ...


class LocalEnergy(Protocol):
    """This head's output is the sum over atoms of references[element] + `excess`."""

    output_key: str
    references: Tensor

    @property
    def is_local(self) -> bool:
        """This says that the above holds. See `declares`."""

    def constants(self, inputs: dict[str, Tensor]) -> Sequence[Any]:
        """Return the last arguments of `excess`, which follow from the elements and the pairs."""

    def excess(self, pairs: Any, s: Tensor, *constants: Tensor) -> Tensor:
        """Return a number for each atom, by code that the compiler can trace."""


class ReadsOnlyAtoms(Protocol):
    """This head reads no pairs and no other head's output, so it can follow a compiled energy."""

    reads_only_atoms: bool  # See `declares`.


class HasRange(Protocol):
    """This head treats structures outside its training set apart, so it must see a teacher's."""

    def widen_range(self, batch: dict[str, Tensor]) -> None:
        """Take note of structures that will be trained on. The batch has their pair vectors."""


class Inherits(Protocol):
    """In fine-tuning, this head takes more from the parent's than weights and references."""

    def inherit(self, parent: nn.Module) -> None: ...


class KnowsIsolatedAtoms(Protocol):
    """This head gives a lone atom exactly its energy, where that is known."""

    isolated: Tensor  # (100,) the energies
    has_isolated: Tensor  # (100,) which of them are known


# Both


class Replayable(Protocol):
    """This module can run in a CUDA graph, on batches that are padded to a fixed size.

    It must never make the host wait, and must be blind to pairs past the cutoff. A subclass might
    break that, so only a class that has this member itself, and not by inheritance, counts.
    """

    @property
    def replayable_parts(self) -> Sequence[nn.Module] | None:
        """These modules inside it must be replayable too. None says that it is not."""
