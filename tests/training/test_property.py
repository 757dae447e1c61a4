"""`experiment=property` learns labels whose truth is a formula, and serves them by their names."""

import csv
import json

import ase.db
import ase.io
import h5py
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.neighborlist import neighbor_list
from conftest import TINY, Runs, example
from models import cluster, rattled, write_model
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from schnetpack_savenet import SaVeNetCalculator, load_model
from schnetpack_savenet.cli import main

NAMES = ["size", "gap", "pull", "alpha", "shift", "q", "born"]


def with_labels(atoms):
    """Give the structure one label of each kind, all from sums over its pairs."""
    i, j, vectors = neighbor_list("ijD", atoms, 3.0)
    weights = np.cos(np.linalg.norm(vectors, axis=1) * np.pi / 6) ** 2 * atoms.numbers[j] / 8

    def summed(terms):
        totals = np.zeros((len(atoms), *terms.shape[1:]))
        np.add.at(totals, i, (weights * terms.T).T)
        return totals

    density, tensors = summed(np.ones(len(i))), summed(vectors[:, :, None] * vectors[:, None])
    atoms.info["size"] = 5.0 * len(atoms) + density.sum()
    atoms.info["gap"] = 3 + 0.1 * density.mean()
    atoms.info["pull"] = summed(vectors).sum(axis=0)
    atoms.info["alpha"] = (tensors + np.eye(3)).sum(axis=0).ravel()
    atoms.arrays["shift"] = np.where(atoms.numbers == 1, 7 + density, np.nan)
    atoms.arrays["q"] = density - density.mean()
    atoms.arrays["born"] = (tensors - tensors.mean(axis=0)).reshape(-1, 9)
    return atoms


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("property")
    frames = [with_labels(cluster(seed, 1 + seed % 8)) for seed in range(200)]
    del frames[5].info["gap"], frames[6].arrays["born"]
    ase.io.write(folder / "data.xyz", frames)
    return folder


def train(folder, name, path, names, *overrides):
    settings = f"data.datapath={path}", f"globals.property={names}", "trainer.max_steps=2"
    return Runs(folder).here(name, "experiment=property", *settings, *overrides)


@pytest.fixture(scope="module")
def run(folder):
    settings = "trainer.max_steps=350", "data.batch_size=12", "data.num_test=30", "globals.lr=0.01"
    extensive = "globals.extensive=[null,null,true,null,null,null,null]"
    return train(folder, "all", "data.xyz", f"[{','.join(NAMES)}]", extensive, *settings)


def heads_of(run):
    heads = load_model(run).description.architecture["output_modules"]
    return {head["output_key"]: head for head in heads}


def test_the_data_decide_each_head(run):
    heads = heads_of(run)
    assert [heads[name]["extensive"] for name in NAMES[:4]] == [True, False, True, True]
    assert [name for name in NAMES if heads[name].get("per_atom")] == ["shift", "q", "born"]
    assert [name for name in NAMES if heads[name].get("sum_rule")] == ["q", "born"]
    assert heads["shift"]["elements"] == [1] and heads["alpha"]["symmetric"]


def test_every_kind_is_learned(run):
    frames = [with_labels(cluster(seed, 6)) for seed in range(1000, 1030)]
    results = load_model(run).predict(frames)
    for name in NAMES:
        labels = np.concatenate([np.ravel((x.info | x.arrays)[name]) for x in frames])
        predicted = np.concatenate([np.ravel(each[name]) for each in results])
        assert np.array_equal(np.isnan(labels), np.isnan(predicted)), name
        assert np.nanstd(predicted - labels) < 0.45 * np.nanstd(labels), name


@pytest.mark.parametrize("n_atoms", [1, 3])
def test_one_or_three_atoms_confuse_nothing(run, n_atoms):
    frames = [cluster(seed, n_atoms) for seed in range(3)]
    model = load_model(run)
    for result in [*model.predict(frames), *model.predict(frames[:1])]:
        shapes = [(), (), (3,), (3, 3), (n_atoms,), (n_atoms,), (n_atoms, 3, 3)]
        assert [np.shape(result[name]) for name in NAMES] == shapes


def test_they_turn_with_the_structure_and_keep_their_sums(run):
    atoms, turn = cluster(3, 7), -Rotation.random(rng=0).as_matrix()
    turned = Atoms(atoms.numbers, atoms.positions @ turn.T)
    before, after = load_model(run, dtype="float64").predict([atoms, turned])
    assert_allclose(after["pull"], turn @ before["pull"], atol=1e-9)
    for name in ("alpha", "born"):
        assert_allclose(after[name], turn @ before[name] @ turn.T, atol=1e-9)
    assert_allclose(before["born"].sum(axis=0), 0, atol=1e-12)
    assert_allclose(before["q"].sum(), 0, atol=1e-12)


def test_a_supercell_has_the_same_gap_and_more_of_the_rest(run):
    cell = rattled(bulk("CO", "rocksalt", a=3.6))
    one, four = load_model(run, dtype="float64").predict([cell, cell.repeat((2, 2, 1))])
    assert four["gap"] == pytest.approx(one["gap"], abs=1e-9)
    assert_allclose(four["alpha"], 4 * one["alpha"], atol=1e-8)
    assert_allclose(four["born"][:2], one["born"], atol=1e-8)


def test_a_centre_of_symmetry_can_have_an_anisotropic_tensor(run):
    line = Atoms("OCO", [[0, 0, -1.2], [0, 0, 0], [0, 0, 1.2]])
    xx, _, zz = SaVeNetCalculator(run).get_property("born", line)[1].diagonal()
    assert zz - xx > 0.5 * np.ptp(with_labels(line).arrays["born"][1])


def test_every_format_serves_them(run, tmp_path):
    frames = [with_labels(cluster(seed, n)) for seed, n in [(1, 3), (2, 1), (3, 4)]]
    ase.io.write(source := tmp_path / "in.xyz", frames)
    first = load_model(run).predict(frames)[0]
    for suffix in ("xyz", "db", "h5", "csv"):
        main(["predict", str(run), str(source), "-o", str(tmp_path / f"out.{suffix}")])
    atoms, data = ase.io.read(tmp_path / "out.xyz", 0), ase.db.connect(tmp_path / "out.db")[1].data
    with h5py.File(tmp_path / "out.h5") as file, (tmp_path / "out.csv").open() as text:
        row = next(csv.DictReader(text))
        borns = atoms.arrays["born"], data["born"], file["atoms/born"][:3], json.loads(row["born"])
        alphas = atoms.info["alpha"][1], data["alpha"][0, 1], file["structures/alpha"][0, 0, 1]
        assert_allclose([np.ravel(each) for each in borns], [first["born"].ravel()] * 4, atol=1e-5)
        assert_allclose([*alphas, float(row["alpha_xy"])], first["alpha"][0, 1], atol=1e-5)
    assert_allclose(atoms.arrays["ref_q"], frames[0].arrays["q"], atol=1e-7)


def test_evaluate_gives_the_errors_of_training(run, folder, tmp_path):
    frames = ase.io.read(folder / "data.xyz", ":")
    ase.io.write(tmp_path / "test.xyz", [frames[n] for n in np.load(run / "split.npz")["test_idx"]])
    main(["evaluate", str(run), str(tmp_path / "test.xyz"), "-o", str(tmp_path)])
    errors = json.loads((tmp_path / "errors.json").read_text())["targets"]
    for name, logged in json.loads((run / "metrics.json").read_text()).items():
        assert errors[name]["mae"] == pytest.approx(logged["mae"], rel=1e-3)
    assert list(errors["shift"]["by_element"]) == ["H"]


def test_where_the_data_cannot_tell_it_asks(folder):
    frames = [with_labels(rattled("H2O", seed)) for seed in range(30)]
    ase.io.write(folder / "water.xyz", frames)
    with pytest.raises(ValueError, match=r"cannot tell whether gap grows.*globals.extensive"):
        train(folder, "asks", "water.xyz", "gap")
    settings = "globals.extensive=false", "globals.unit=kcal/mol"
    heads = heads_of(run := train(folder, "told", "water.xyz", "[gap,q]", *settings))
    assert not heads["gap"]["extensive"] and heads["q"]["per_atom"]
    gap = load_model(run).predict(frames[:1])[0]["gap"]
    assert gap == pytest.approx(3 * 0.04336, rel=0.1)  # It is served in eV.


def test_an_archive_does_not_say_what_is_per_atom(folder):
    frames = [with_labels(rattled("H2O", seed)) for seed in range(30)]
    arrays = {"R": [x.positions for x in frames], "q": [x.arrays["q"] for x in frames]}
    np.savez(folder / "water.npz", z=frames[0].numbers, **arrays)
    with pytest.raises(ValueError, match=r"does not say whether q is for each atom"):
        train(folder, "unsaid", "water.npz", "q")
    assert heads_of(train(folder, "said", "water.npz", "q", "data.per_atom=true"))["q"]["per_atom"]


def test_mistakes_name_the_way_out(folder):
    with pytest.raises(ValueError, match=r"no frame has a value for 'gapp'.*present are: .*gap"):
        train(folder, "misspelt", "data.xyz", "gapp")
    with pytest.raises(ValueError, match=r"experiment=property globals.property=NAME"):
        Runs(folder).here("forcefield", "experiment=forcefield", "data.datapath=data.xyz")


def test_a_table_gets_a_ccn_and_may_have_gaps(folder):
    rows = [f"{'C' * n}{end},{12.0 * n},{'' if n == 3 else 1 + len(end)}" for n in range(1, 12)
            for end in ("", "O", "N", "(F)F")]  # fmt: skip
    (folder / "table.csv").write_text("\n".join(["smiles,mass,kind", *rows]))
    runs = Runs(folder, [each for each in TINY if not each.startswith("model.")])
    settings = "data.datapath=table.csv", "globals.property=[mass,kind]", "trainer.max_steps=3"
    run = runs.here("table", "experiment=property", *settings, "globals.extensive=[null,false]")
    description = load_model(run).description
    assert description.architecture["representation"]["_target_"].endswith("CCN")
    assert list(description.units) == ["mass", "kind"]
    assert heads_of(run)["mass"]["extensive"]
    runs.here("table", "experiment=property", *settings[:2], "trainer.max_steps=6")


def test_the_infrared_spectrum_of_a_crystal(run, tmp_path):
    ase.io.write(tmp_path / "cell.xyz", bulk("CO", "rocksalt", a=3.6).repeat(2))
    forces = write_model(tmp_path / "forces.safetensors")
    options = "--name=born", "--steps=60", "-o", tmp_path / "spectrum.png"
    printed = example("infrared_crystal", forces, run, tmp_path / "cell.xyz", *options)
    assert "cm⁻¹" in printed and (tmp_path / "spectrum.png").exists()
