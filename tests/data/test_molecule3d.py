"""Small files in the published layout of Molecule3D."""

import json

import numpy as np
import pytest
from conftest import configure
from hydra.utils import instantiate
from rdkit import Chem
from rdkit.Chem import AllChem

from schnetpack_savenet import Molecule3D, load_model
from schnetpack_savenet.data.database import Database
from schnetpack_savenet.io.formats import frames

# The last has over 99 atoms and bonds, whose counts then run together in the record.
SMILES = [*(f"{a}{'C' * n}" for a in "CON" for n in range(1, 5)), "C" * 34]
HEADER = "cid,dipole x,dipole y,dipole z,homo,lumo,homolumogap,scf energy"
SPLITS = {
    "random": {"train": [12, 1, 2, 3, 5, 6, 7, 8, 9], "valid": [10, 11], "test": [4, 0]},
    "scaffold": {"train": [0, 1, 4, 5, 8, 9], "valid": [2, 6, 10], "test": [3, 7, 11, 12]},
}


@pytest.fixture(scope="module")
def raw(workdir):
    (folder := workdir / "data/molecule3d/data/raw").mkdir(parents=True)
    for start, stop in [(0, 2), (2, 10), (10, 13)]:  # as text, 10 would sort before 2
        with Chem.SDWriter(str(folder / f"combined_mols_{start}_to_{stop}.sdf")) as writer:
            for smiles in SMILES[start:stop]:
                molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
                AllChem.EmbedMolecule(molecule, randomSeed=0, useRandomCoords=True)
                writer.write(molecule)
    rows = [f"{99 - n},{n},0,{n},{-n},{n},{2 * n},-1000" for n in range(13)]
    (folder / "properties.csv").write_text("\n".join([HEADER, *rows]))
    for name, split in SPLITS.items():
        (folder / f"{name}_split_inds.json").write_text(json.dumps(split))
    return folder


def test_labels_join_their_molecules_by_position(raw, tmp_path):
    data = Molecule3D(str(raw), import_dir=str(tmp_path))
    data.prepare_data()
    for n, row in enumerate(Database(data.datapath).read(range(13))):
        assert row["_n_atoms"] == Chem.AddHs(Chem.MolFromSmiles(SMILES[n])).GetNumAtoms()
        assert [float(row[name]) for name in ("homo", "lumo", "gap")] == [-n, n, 2 * n]
        assert row["dipole_moment"].tolist() == [[n, 0, n]]
        assert float(row["dipole_magnitude"]) == pytest.approx(n * 2**0.5)


@pytest.mark.parametrize(
    ("name", "split", "unit"),
    [
        ("gap", "random", "eV"),
        ("dipole_moment", "scaffold", "Debye"),
        ("dipole_magnitude", "random", "Debye"),
    ],
)
def test_runs_use_the_published_splits(runs, raw, name, split, unit):
    job = "experiment=molecule3d", f"globals.property={name}", f"data.split={split}"
    run = runs.here(f"m3d_{name}", *job, "trainer.max_epochs=1")
    assert np.load(run / "split.npz")["test_idx"].tolist() == SPLITS[split]["test"]
    assert json.loads((run / "metrics.json").read_text())[name]["unit"] == unit
    [result] = load_model(run).predict([next(frames(raw / "combined_mols_0_to_2.sdf")).atoms])
    assert np.shape(result[name]) == ((3,) if name == "dipole_moment" else ())


@pytest.mark.parametrize(("suffix", "count"), [("", 1.05e6), ("_large", 3.01e6)])
def test_sizes_are_the_papers(suffix, count):
    config = configure("experiment=molecule3d", f"model/representation=savenet_molecule3d{suffix}")
    parameters = instantiate(config.model).parameters()
    assert sum(p.numel() for p in parameters) == pytest.approx(count, rel=0.06)


def test_missing_and_mismatched_files_are_named(raw, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"lacks properties\.csv.*drive\.google\.com"):
        Molecule3D(str(tmp_path / "nowhere"), import_dir=str(tmp_path))
    for path in raw.iterdir():
        if "10_to_13" not in path.name:
            (tmp_path / path.name).write_bytes(path.read_bytes())
    with pytest.raises(ValueError, match="SDF files end after 10 molecules"):
        Molecule3D(str(tmp_path), import_dir=str(tmp_path)).prepare_data()
    assert not list(tmp_path.glob("*.db"))
