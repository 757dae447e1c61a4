"""Structures to time."""

from ase import Atoms
from ase.build import bulk
from rdkit import Chem
from rdkit.Chem import AllChem


def conformers(count):
    """Of 3BPA, 3-(benzyloxy)pyridin-2-amine, which has 27 atoms."""
    molecule = Chem.AddHs(Chem.MolFromSmiles("Nc1ncccc1OCc1ccccc1"))
    AllChem.EmbedMultipleConfs(molecule, count, randomSeed=1)
    numbers = [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
    return [Atoms(numbers, each.GetPositions()) for each in molecule.GetConformers()]


def silicon(repeats):
    """8 atoms in each cell, displaced about as at room temperature."""
    atoms = bulk("Si", cubic=True).repeat(repeats)
    atoms.rattle(0.07)
    return atoms
