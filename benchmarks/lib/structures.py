"""These functions make the structures that are timed."""

from itertools import islice

from ase import Atoms
from ase.build import bulk
from rdkit import Chem
from rdkit.Chem import AllChem

from schnetpack_savenet.data import qm9


def qm9_molecules(count, first=20_000, step=1):
    """Return molecules of QM9 without their labels. They need no database."""
    entries = islice(qm9.molecules(), first, first + count * step, step)
    return [atoms for atoms, _ in entries]


def conformers(count):
    """Return conformers of 3BPA, 3-(benzyloxy)pyridin-2-amine, which has 27 atoms."""
    molecule = Chem.AddHs(Chem.MolFromSmiles("Nc1ncccc1OCc1ccccc1"))
    AllChem.EmbedMultipleConfs(molecule, count, randomSeed=1)
    numbers = [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
    return [Atoms(numbers, each.GetPositions()) for each in molecule.GetConformers()]


def silicon(repeats):
    """Return a crystal of cells with 8 atoms, displaced about as at room temperature."""
    atoms = bulk("Si", cubic=True).repeat(repeats)
    atoms.rattle(0.07)
    return atoms
