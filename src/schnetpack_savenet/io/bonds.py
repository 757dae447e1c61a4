"""A molecule's bonds are kept as its source states them, or perceived from covalent radii."""

import re
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from numpy.typing import NDArray

from .limits import MIN_DISTANCE, N_ELEMENTS, refuse_crowding

type Indices = NDArray[np.int64]

# These are keys of a database row and of a batch.
BONDS = "_bonds"  # (n_bonds, 2): each bond once, counted within its own structure
N_BONDS = "_n_bonds"  # (n_structures,)
HYDROGENS = "_implicit_hydrogens"  # (n_atoms,)
HAS_BONDS = "has_bonds"  # of a database's metadata: whether every row has them
DRAWN = "drawn_in_2d"  # of `atoms.info`: true if the positions are those of a structural formula
NO_BONDS = (
    "it states no bonds, and this CCN reads them from SMILES or SDF. Make it with from_smiles, "
    "read it from an SDF file with read_structures, or set atoms.info['bonds']"
)

# With this factor on the sum of the radii, 99.95% of QM9 gets as many bonds as its SMILES has.
_STRETCH = 1.15
_FIRST_PLACE = "index_in_bonds"  # of `atoms.arrays`: lets bonds follow their atoms when reordered


def with_bonds(atoms: Atoms, bonds: Any, hydrogens: Any) -> Atoms:
    """Attach bonds, and each atom's number of implicit hydrogens, to `atoms`, and return it."""
    atoms.info["bonds"] = np.array(bonds, np.int64).reshape(-1, 2)
    atoms.set_array("implicit_hydrogens", np.array(hydrogens, np.int64))
    atoms.set_array(_FIRST_PLACE, np.arange(len(atoms)))
    return atoms


def from_rdkit(molecule: Any) -> Atoms:
    """Convert an RDKit molecule, with its bonds. Without a conformer, all positions are zero."""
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
    """Return a SMILES's heavy atoms with their bonds and hydrogen counts, but no positions."""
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
    if not 0 < atoms.numbers.min() <= atoms.numbers.max() < N_ELEMENTS:
        raise ValueError(f"{smiles!r} has a wildcard, or an element outside H to Es")
    atoms.info |= {"smiles": smiles.strip(), "total_charge": Chem.GetFormalCharge(molecule)}
    return atoms


def bare_copy(atoms: Atoms) -> Atoms:
    """Return the elements, positions, cell and bonds of `atoms`, and nothing else of it."""
    bare = Atoms(numbers=atoms.numbers, positions=atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
    for name in atoms.info.keys() & {"bonds", DRAWN}:
        bare.info[name] = atoms.info[name]
    for name in atoms.arrays.keys() & {"implicit_hydrogens", _FIRST_PLACE}:
        bare.arrays[name] = atoms.arrays[name]
    return bare


def geometry_fault(atoms: Atoms, needs_hydrogens: bool = True) -> str | None:
    """Say why the atoms of a SMILES or an SDF record are no whole structure in space, if so."""
    hydrogens = atoms.arrays.get("implicit_hydrogens")
    if needs_hydrogens and hydrogens is not None and hydrogens.any():
        return (
            f"its bonds imply {hydrogens.sum()} hydrogens that have no positions; add them and "
            "relax the structure, or give it as XYZ if no atom is missing"
        )
    if atoms.info.get(DRAWN):
        return (
            "it is a 2D drawing; embed it in 3D and relax it, or mark the record as 3D if these "
            "are its real positions"
        )
    return None


def canonical_smiles(smiles: str) -> str:
    """Return the one spelling that all valid SMILES of a molecule share."""
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        return str(Chem.CanonSmiles(smiles))


def graph_of(atoms: Atoms) -> tuple[Any, ...]:
    """Return all that `stated_bonds` reads, so that a change of the bonds can be noticed."""
    arrays = atoms.arrays
    return atoms.info.get("bonds"), arrays.get("implicit_hydrogens"), arrays.get(_FIRST_PLACE)


def stated_bonds(atoms: Atoms) -> dict[str, Indices]:
    """Return `BONDS`, `N_BONDS` and `HYDROGENS`, or nothing if the structure states no bonds."""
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
    """Return the pairs of atoms that are near enough to be bonded, with shape (n_bonds, 2).

    The positions are in Å, and `structure` gives the index of each atom's structure.
    """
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
