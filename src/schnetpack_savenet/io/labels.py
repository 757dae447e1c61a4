"""This is the one table of labels, which import, training, prediction and the writers all read."""

import re
from dataclasses import dataclass, field
from functools import cache

import numpy as np


@dataclass(frozen=True)
class Label:
    """A label is a quantity that files hold or models predict.

    Attributes:
        name: what ASE, and so every interface of this package, calls it.
        unit: its unit in ASE, which is also its unit in an imported database.
        shape: the shape of its value for one structure, or for one atom if it is `per_atom`.
        per_atom: whether each atom has a value.
        extensive: whether two distant copies of a structure have twice the value of one.
        aliases: the words that name it in a file. Only labels with aliases are imported.
        opposites: the words that name its negative, as "gradient" does for the forces.
        database_name: what SchNetPack calls it, if that is not `name`.
    """

    name: str
    unit: str
    shape: tuple[int, ...] = ()
    per_atom: bool = False
    extensive: bool = False
    aliases: frozenset[str] = field(default_factory=frozenset)
    opposites: frozenset[str] = field(default_factory=frozenset)
    database_name: str | None = None

    @property
    def key(self) -> str:
        """The label has this key in a database row and in a batch."""
        return self.database_name or self.name

    @property
    def words(self) -> frozenset[str]:
        """A field whose name has one of these words may hold the label."""
        return self.aliases | self.opposites

    def is_opposite(self, name: str) -> bool:
        """Say whether a field with this name holds the label's negative."""
        return bool(words_of(name) & self.opposites)

    def stored_shape(self, n_atoms: int) -> tuple[int, ...]:
        """Return the shape in a database, where the first axis is the one that batches join."""
        return (n_atoms if self.per_atom else 1, *self.shape)

    def missing(self, n_atoms: int) -> np.ndarray:
        """Return what stands for the label where a structure lacks it. Losses pass over NaN."""
        return np.full(self.stored_shape(n_atoms), np.nan)

    def whole_or_missing(self, values: np.ndarray, n_atoms: int) -> np.ndarray:
        """Return the values in the stored shape. A vector or tensor with a gap is all NaN."""
        values = values.reshape(self.stored_shape(n_atoms)).copy()
        values[np.isnan(values).reshape(len(values), -1).any(axis=1)] = np.nan
        return values


ENERGY = Label("energy", "eV", extensive=True, aliases=frozenset({"energy"}))
FORCES = Label(
    "forces",
    "eV/Ang",
    shape=(3,),
    per_atom=True,
    aliases=frozenset({"forces", "force", "frc"}),
    opposites=frozenset({"gradient", "gradients", "grad", "grads"}),
)
STRESS = Label(
    "stress",
    "eV/Ang^3",
    shape=(3, 3),
    aliases=frozenset({"stress", "stresses"}),
    opposites=frozenset({"virial", "virials"}),  # the negative, times the volume
)
DIPOLE = Label(
    "dipole",
    "e Ang",
    shape=(3,),
    extensive=True,
    aliases=frozenset({"dipole", "dipoles"}),
    database_name="dipole_moment",
)

LABELS = {
    label.name: label
    for label in (
        ENERGY,
        FORCES,
        STRESS,
        DIPOLE,
        Label("free_energy", "eV", extensive=True),
        Label("energies", "eV", per_atom=True),
        Label("stresses", "eV/Ang^3", shape=(3, 3), per_atom=True),
        Label("charges", "e", per_atom=True),
        Label("magmom", "", extensive=True),
        Label("magmoms", "", per_atom=True),
        Label("hessian", "eV/Ang^2", shape=(-1, -1)),
        Label("energy_std", "eV"),
        Label("forces_std", "eV/Ang", shape=(3,), per_atom=True),
    )
}
IMPORTED = [label for label in LABELS.values() if label.aliases]
BY_KEY = {label.key: label for label in LABELS.values()}

GIBBS = "gibbs_free_energy"  # what a model with several of QM9's energies calls `free_energy`


def is_per_atom(name: str) -> bool:
    """Say whether the label with this name or key has a value for each atom."""
    label = LABELS.get(name) or BY_KEY.get(name)
    return label is not None and label.per_atom


def may_be_per_atom(name: str) -> bool:
    """Say whether a file's field with this name has a row for each atom, if its length fits."""
    return is_per_atom(name) or bool(words_of(name) & FORCES.words)


def weight_key(key: str) -> str:
    """Return where a database row and a batch keep the weight of the label `key` in the loss."""
    return f"_{key}_weight"


@cache
def words_of(name: str) -> frozenset[str]:
    """Split a field's name into its words, in lower case."""
    return frozenset(re.split(r"[\W_]+", name.lower())) - {""}
