import itertools
import shutil

import ase.db
import numpy as np
import pytest
import schnetpack as spk
import torch
from ase import Atoms, units
from ase.build import bulk
from ase.neighborlist import neighbor_list
from schnetpack import transform
from schnetpack.datasets import QM9

from schnetpack_savenet import CachedDataModule, NeighborList
from schnetpack_savenet.data import qm9
from schnetpack_savenet.units import UnitError, conversion


def source(path, transforms=(), **options):
    options = {"num_train": 150, "num_val": 50, "split_file": None, "num_workers": 0} | options
    return spk.data.AtomsDataModule(str(path), 16, transforms=list(transforms), **options)


def cached(*args, **options):
    data = CachedDataModule(source(*args, **options))
    data.setup()
    return data


@pytest.fixture
def database(workdir, tmp_path):
    return shutil.copy(workdir / "data/qm9.db", tmp_path / "qm9.db")


def write(path, frames, energies):
    dataset = spk.data.ASEAtomsData.create(str(path), "Ang", {"energy": "eV"})
    dataset.add_systems([{"energy": np.array([e])} for e in energies], frames)
    return path


def test_batches_are_those_of_schnetpacks_loader(database):
    def transforms():
        return [
            transform.SubtractCenterOfMass(),
            transform.RemoveOffsets("homo", remove_mean=True, is_extensive=False),
            transform.RemoveOffsets(QM9.U0, remove_mean=True, remove_atomrefs=True),
            transform.MatScipyNeighborList(3.0),
        ]

    ours = cached(database, transforms(), property_units={"homo": "eV"})
    theirs = source(database, transforms(), property_units={"homo": "eV"})
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(database.parent)
        theirs.setup()
    for got, expected in zip(ours.val_dataloader(), theirs.val_dataloader(), strict=True):
        # SchNetPack's float32 atom references cost it 2e-5 Hartree.
        torch.testing.assert_close(got.pop(QM9.U0), expected.pop(QM9.U0), rtol=0, atol=5e-5)
        torch.testing.assert_close(got, expected, rtol=1e-12, atol=1e-12)


class Jitter(transform.Transform):
    def forward(self, inputs):
        inputs["_positions"] += torch.randn_like(inputs["_positions"])
        return inputs


def test_random_transforms_and_what_follows_them_run_every_epoch(database):
    loader = cached(database, [Jitter(), NeighborList(2.0)]).val_dataloader()
    first, second = next(iter(loader)), next(iter(loader))
    assert not torch.equal(first["_positions"], second["_positions"])
    for batch in (first, second):
        positions = batch["_positions"]
        assert (positions[batch["_idx_i"]] - positions[batch["_idx_j"]]).norm(dim=1).max() < 2


def test_the_cache_is_reused_but_never_stale(database):
    def first_batch(cutoff):
        return next(iter(cached(database, [NeighborList(cutoff)]).val_dataloader()))

    def caches():
        return {path.name: path.stat().st_ino for path in database.parent.glob("cache/qm9-*")}

    short, before = first_batch(2.0), caches()
    first_batch(2.0)
    assert caches() == before
    assert len(first_batch(3.0)["_idx_i"]) > len(short["_idx_i"])
    ase.db.connect(database).update(int(short["_idx"][0]) + 1, data={"homo": np.array([7.0])})
    assert first_batch(2.0)["homo"][0] == 7


def test_a_split_does_not_outlive_its_database(database, tmp_path):
    cached(database, split_file=str(tmp_path / "split.npz"))
    ase.db.connect(database).delete([3])
    with pytest.raises(ValueError, match="has changed since the split"):
        cached(database, split_file=str(tmp_path / "split.npz"))


def test_deleted_rows_are_skipped(database):
    ase.db.connect(database).delete([1, 17])
    data = cached(database)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    seen = sorted(e for loader in loaders for batch in loader for e in batch[QM9.U0].tolist())
    assert seen == sorted(row.data[QM9.U0][0] for row in ase.db.connect(database).select())


def test_bad_data_gets_its_cause(database, tmp_path):
    with pytest.raises(ValueError, match=r"needs 290 structures, but .* has 250"):
        cached(database, num_train=240)
    with pytest.raises(FileNotFoundError, match=r"typo\.db"):
        cached(tmp_path / "typo.db")
    assert not (tmp_path / "typo.db").exists()
    with pytest.raises(ValueError, match="no property 'HOMO'; it has"):
        cached(database, load_properties=["HOMO"])
    with pytest.raises(UnitError, match="cannot convert Ha to Ang"):
        cached(database, property_units={"homo": "Ang"})
    path = write(tmp_path / "nan.db", [Atoms("H")] * 3, [1, np.nan, 2])
    with pytest.raises(ValueError, match="'energy' is not finite in row 2"):
        cached(path, num_train=3, num_val=0)


def test_atom_references_are_recovered(tmp_path):
    counts = np.random.default_rng(0).integers(1, 5, (20, 3))
    frames = [Atoms(np.repeat([1, 6, 8], row)) for row in counts]
    path = write(tmp_path / "varied.db", frames, counts @ [-13.6, -1029, -2042])
    references = cached(path, num_train=20, num_val=0).get_atomrefs("energy", True)["energy"]
    np.testing.assert_allclose(references[[1, 6, 8]], [-13.6, -1029, -2042], rtol=0, atol=1e-9)

    path = write(tmp_path / "ethanol.db", [Atoms("C2H6O")] * 2, [-4209.0, -4210.0])
    references = cached(path, num_train=2, num_val=0).get_atomrefs("energy", True)["energy"]
    assert references[Atoms("C2H6O").numbers].sum() == pytest.approx(-4209.5, abs=1e-9)


def test_qm9_starts_with_methane_as_published(database):
    methane = spk.data.ASEAtomsData(str(database))[0]
    assert methane["_atomic_numbers"].tolist() == [6, 1, 1, 1, 1]
    published = {QM9.U0: -40.47893, QM9.G: -40.498597, QM9.alpha: 13.21, QM9.r2: 35.3641}
    assert {name: methane[name].item() for name in published} == published


def test_qm9_appears_whole_or_not_at_all(tmp_path, monkeypatch):
    few = list(itertools.islice(qm9.molecules(), 5))

    def interrupted():
        yield from few
        raise KeyboardInterrupt

    path = tmp_path / "data/qm9.db"
    for molecules, error in [(interrupted, KeyboardInterrupt), (lambda: few, RuntimeError)]:
        monkeypatch.setattr(qm9, "molecules", molecules)
        with pytest.raises(error):
            qm9.build(path)
        assert [each.name for each in path.parent.iterdir()] == [".qm9.db.lock"]

    qm9.write_database(path, iter([]))  # what a failed download leaves
    monkeypatch.setattr(qm9, "N_MOLECULES", 5)
    qm9.build(path)
    assert ase.db.connect(path).count() == 5


@pytest.mark.parametrize(
    ("source", "target", "factor"),
    [
        ("kcal/mol/Ang", "eV/Å", 0.0433641),
        ("a0 a0 a0", "Ang^3", 0.529177**3),
        ("Debye", "e Ang", 0.2081943),
        ("cal/mol/K", "eV/K", units.kB / 1.987204),
        ("GPa", "eV/Ang**3", 1 / 160.21766),
    ],
)
def test_units(source, target, factor):
    assert conversion(source, target) == pytest.approx(factor, rel=1e-5)


def test_the_neighbour_list_serves_schnetpacks_converter():
    atoms = bulk("Si", cubic=True)
    batch = spk.interfaces.AtomsConverter(NeighborList(4.0))(atoms)
    assert len(batch["_idx_i"]) == len(neighbor_list("i", atoms, 4.0))
