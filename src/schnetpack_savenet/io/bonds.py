"""A molecule's bonds: as its source states them, or perceived from covalent radii."""

import re
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from numpy.typing import NDArray

from .limits import MIN_DISTANCE, refuse_crowding

type Indices = NDArray[np.int64]

# Of a database row and of a batch.
BONDS = "_bonds"  # (n_bonds, 2): each bond once, counted within its own structure
N_BONDS = "_n_bonds"  # (n_structures,)
HYDROGENS = "_implicit_hydrogens"  # (n_atoms,)
HAS_BONDS = "has_bonds"  # of a database's metadata: whether every row has them
NO_BONDS = (
    "it states no bonds, and this CCN reads them from SMILES or SDF. Make it with from_smiles, "
    "read it from an SDF file with read_structures, or set atoms.info['bonds']"
)

# With this factor on the sum of the radii, 99.95% of QM9 gets as many bonds as its SMILES has.
_STRETCH = 1.15
_FIRST_PLACE = "index_in_bonds"  # of `atoms.arrays`: lets bonds follow their atoms when reordered


def with_bonds(atoms: Atoms, bonds: Any, hydrogens: Any) -> Atoms:
    atoms.info["bonds"] = np.array(bonds, np.int64).reshape(-1, 2)
    atoms.set_array("implicit_hydrogens", np.array(hydrogens, np.int64))
    atoms.set_array(_FIRST_PLACE, np.arange(len(atoms)))
    return atoms


def from_rdkit(molecule: Any) -> Atoms:
    """Without a conformer, all positions are zero."""
    members = [molecule.GetAtomWithIdx(n) for n in range(molecule.GetNumAtoms())]
    positions = molecule.GetConformer().GetPositions() if molecule.GetNumConformers() else None
    molecule.UpdatePropertyCache(strict=False)
    bonds = [molecule.GetBondWithIdx(n) for n in range(molecule.GetNumBonds())]
    return with_bonds(
        Atoms([atom.GetAtomicNum() for atom in members], positions),
        [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in bonds],
        [atom.GetTotalNumHs() for atom in members],
    )


def from_smiles(smiles: str) -> Atoms:
    """The heavy atoms, with their bonds and numbers of hydrogens, for a CCN without geometry."""
    from rdkit import Chem, rdBase

    settings: Any = Chem.SmilesParserParams()
    settings.parseName = False  # or "CC O" would be ethane, named O
    with rdBase.BlockLogs():
        # RDKit passes over other characters at either end.
        molecule = (
            Chem.MolFromSmiles(smiles.strip(), settings)
            if re.fullmatch(r"\s*[ -~]+\s*", smiles)
            else None
        )
    if molecule is None or not molecule.GetNumAtoms():
        raise ValueError(f"{smiles!r} is not a valid SMILES")
    atoms = from_rdkit(molecule)
    if not 0 < atoms.numbers.min() <= atoms.numbers.max() < 100:
        raise ValueError(f"{smiles!r} has a wildcard, or an element outside H to Es")
    atoms.info |= {"smiles": smiles.strip(), "total_charge": Chem.GetFormalCharge(molecule)}
    return atoms


def bare_copy(atoms: Atoms) -> Atoms:
    """Return the elements, positions, cell and bonds of `atoms`, and nothing else of it."""
    bare = Atoms(numbers=atoms.numbers, positions=atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
    if "bonds" in atoms.info:
        bare.info["bonds"] = atoms.info["bonds"]
    for name in atoms.arrays.keys() & {"implicit_hydrogens", _FIRST_PLACE}:
        bare.arrays[name] = atoms.arrays[name]
    return bare


def canonical_smiles(smiles: str) -> str:
    """Return the one spelling that all valid SMILES of a molecule share."""
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        return str(Chem.CanonSmiles(smiles))


def graph_of(atoms: Atoms) -> tuple[Any, ...]:
    """All that `stated_bonds` reads, unchecked."""
    arrays = atoms.arrays
    return atoms.info.get("bonds"), arrays.get("implicit_hydrogens"), arrays.get(_FIRST_PLACE)


def stated_bonds(atoms: Atoms) -> dict[str, Indices]:
    """`BONDS`, `N_BONDS` and `HYDROGENS` from `atoms.info["bonds"]`, if that is there."""
    if "bonds" not in atoms.info:
        return {}
    bonds, n_atoms = np.asarray(atoms.info["bonds"]).reshape(-1, 2), len(atoms)
    places = atoms.arrays.get(_FIRST_PLACE, np.arange(n_atoms))
    if not np.array_equal(np.sort(places), np.arange(n_atoms)):
        raise ValueError("atoms were added or removed after its bonds were read")
    if not np.isin(bonds, places).all() or (bonds[:, 0] == bonds[:, 1]).any():
        raise ValueError(f"info['bonds'] must hold pairs of different indices under {n_atoms}")
    hydrogens = atoms.arrays.get("implicit_hydrogens", np.zeros(n_atoms))
    return {
        BONDS: np.argsort(places)[bonds.astype(np.int64)],
        N_BONDS: np.array([len(bonds)]),
        HYDROGENS: hydrogens.astype(np.int64),
    }


def perceive(numbers: Indices, positions: NDArray[Any], structure: Indices) -> Indices:
    """(n_bonds, 2) for the atoms of several structures, with positions in Å."""
    from scipy.spatial import KDTree

    if not np.isfinite(positions).all():
        raise ValueError("the positions hold NaN or infinity")
    radii = _STRETCH * covalent_radii[numbers]
    reach = max(2 * radii.max(), 2.5)
    points = np.column_stack([positions, 2 * reach * structure])  # keeps the structures apart
    refuse_crowding(points, 2 * reach)
    pairs = KDTree(points).query_pairs(reach, output_type="ndarray").astype(np.int64)
    distances = np.linalg.norm(positions[pairs[:, 0]] - positions[pairs[:, 1]], axis=1)
    if distances.min(initial=1.0) < MIN_DISTANCE:
        first, second = pairs[distances.argmin()]
        raise ValueError(f"atoms {first} and {second} coincide, and this model needs positions")
    return np.asarray(pairs[distances < radii[pairs].sum(axis=1)])
