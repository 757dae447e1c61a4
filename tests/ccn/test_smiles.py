"""Tables of SMILES, and CCN from `spktrain` to the calculator."""

import json

import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.calculators.calculator import PropertyNotImplementedError
from conftest import FORCEFIELD, SMALL_QM9, SMILES, example, log_p, small_ccn
from qm9_metrics import check_metrics, metrics
from rdkit import Chem
from rdkit.Chem import AllChem

from schnetpack_savenet import SaVeNetCalculator, from_smiles, load_model
from schnetpack_savenet.io.formats import frames
from schnetpack_savenet.io.options import Options
from schnetpack_savenet.io.samples import samples
from schnetpack_savenet.io.table import Table


def read(path):
    table = Table(path)
    stream = list(samples(path, Options(), {"target": ""}))
    if faults := [f"{each.origin}: {each.fault}" for each in stream if each.fault]:
        raise ValueError(faults[0])
    smiles = [table.molecule(cells).info["smiles"] for _, cells in table.cells()]
    return smiles, [each.labels.get("target") for each in stream]


@pytest.mark.parametrize(
    "text",
    [
        "smiles,y\nCCO,1.5\nC#N,-2\n",
        "\ufeffSMILES,y\r\nCCO,1.5\r\nC#N,-2\r\n,\r\n\r\n",
        "smiles;y, in %\nCCO;1,5\nC#N;\N{MINUS SIGN}2\n",
        "Results of May,\n# by B3LYP\n\nsmiles,y,remark\nCCO,1.5,good\nC#N,-2,",
        "sep=;\nsmiles;y\nCCO;1,5\nC#N;-2",
        'Canonical SMILES\ty\tname\n CCO \t1.5\t"two\nlines"\nC#N\t-2e0\n',
        '"smiles","y",\r"CCO", "1,5",\r"C#N","-2",\r',
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    (path := tmp_path / "données 1.csv").write_bytes(text.encode())
    assert read(path) == (["CCO", "C#N"], [1.5, -2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("smiles,y\nC,1\n\nC1CC,2", "row 4: 'C1CC' is not a valid SMILES"),
        ("smiles,y\nCC O,1", "row 2: 'CC O' is not a valid"),
        ("smiles,y\n,1", "row 2: '' is not a valid"),
        ("smiles,y\n*C,1", "row 2: .* wildcard"),
        ("smiles,y\nC,1\nCC,?", "row 3: y is '.', not a plain number"),
        ("smiles,y\nC,nan", "row 2: y is 'nan'"),
        ("smiles,y\nC,1,5", "row 2: it has 3 cells"),
        ('smiles,y\nC,"1,500"\nCC,12', "decimals or thousands"),
        ("smiles;y\nC;1,5\nCC;1.200", "row 3 has a decimal point"),
        ("CCO,1.5\nC,2", "no clear column of SMILES. Its first row has 'CCO', '1.5'"),
        ("s\0m\0i\0l\0e\0s\0", "CSV UTF-8"),
        ("", "is empty"),
    ],
)
def test_bad_tables_get_their_row_and_cause(tmp_path, text, cause):
    (path := tmp_path / "bad.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read(path)


def test_a_table_trains_a_model_that_reads_smiles(table_run):
    split = np.load(table_run / "split.npz")
    assert [len(split[f"{part}_idx"]) for part in ("train", "val", "test")] == [120, 15, 15]
    held_out = [SMILES[index] for index in split["test_idx"]]
    results = load_model(table_run).predict(map(from_smiles, held_out))
    errors = [
        result["target"] - log_p(each) for result, each in zip(results, held_out, strict=True)
    ]
    reported = json.loads((table_run / "metrics.json").read_text())["target"]["mae"]
    assert reported == pytest.approx(np.abs(errors).mean(), abs=1e-4)
    assert reported < np.std([log_p(each) for each in SMILES]) / 4


def test_the_calculator_follows_the_bonds(table_run):
    calc, atoms = SaVeNetCalculator(table_run), from_smiles("CCCO")
    first = calc.get_property("target", atoms)
    assert calc.get_property("target", atoms[[2, 0, 3, 1]]) == pytest.approx(first, abs=1e-5)
    calc.get_property("target", atoms)
    atoms.info["bonds"][-1] = 1, 3
    assert abs(calc.get_property("target", atoms) - first) > 1e-4
    with pytest.raises(ValueError, match="states no bonds"):
        calc.get_property("target", molecule("CO"))


def test_the_example_draws_the_features(table_run, tmp_path):
    example("ccn_features", table_run, table_run.parents[1] / "logp.csv", "-o", tmp_path / "a.png")
    assert (tmp_path / "a.png").stat().st_size > 10_000


@pytest.mark.parametrize("order", [0, 1, 2])
def test_qm9_energies_without_forces(runs, order):
    job = "experiment=qm9", *SMALL_QM9, "trainer.max_epochs=6", "globals.lr=0.01", *small_ccn(order)
    start = runs.command if order == 2 else runs.here  # and in two processes
    run = start(f"ccn{order}", *job, f"trainer.devices={1 + (order == 2)}")
    check_metrics(run)
    assert metrics(run)["mae"] < 0.8  # a fit to the formulas alone leaves about 1 eV
    atoms = molecule("CH3CH2OH", calculator=SaVeNetCalculator(run))
    energy = atoms.get_potential_energy()
    atoms.info["bonds"] = [(0, 1)]  # it was trained on radii, and keeps to them
    assert atoms.get_potential_energies().sum() == pytest.approx(energy)
    with pytest.raises(PropertyNotImplementedError, match="changes in jumps"):
        atoms.get_forces()
    with pytest.raises(ValueError, match="periodic"):
        atoms.calc.get_potential_energy(bulk("C"))


def test_thirteen_targets_in_one_model(runs):
    run = runs.here(
        "ccn_all", "experiment=qm9_all", *SMALL_QM9, "trainer.max_epochs=1", *small_ccn()
    )
    assert len(json.loads((run / "metrics.json").read_text())) == 13
    assert 0.35 < SaVeNetCalculator(run).get_property("omega1", molecule("CH3OH")) < 0.5  # eV


def test_dipole_vectors_turn_with_the_molecule_and_forces_are_refused(runs, water_run):
    job = *FORCEFIELD, "data.datapath=water.xyz", "trainer.max_epochs=2", *small_ccn()
    with pytest.raises(ValueError, match=r"changes in jumps.*forces_weight=0"):
        runs.here("ccn_forces", *job)
    calc = SaVeNetCalculator(runs.here("ccn_dipoles", *job, "globals.forces_weight=0"))
    atoms = molecule("H2O", calculator=calc)
    x, y, z = atoms.get_dipole_moment()
    atoms.rotate(90, "x")
    assert abs(z) > 1e-3 and atoms.get_dipole_moment() == pytest.approx([x, -z, y], abs=1e-5)


def test_bonds_of_an_sdf_file_are_used_and_then_required(runs):
    with Chem.SDWriter(str(runs.folder / "set.sdf")) as writer:
        for smiles in SMILES[:12]:
            record = Chem.AddHs(Chem.MolFromSmiles(smiles))
            AllChem.EmbedMolecule(record, randomSeed=0)
            record.SetProp("energy", str(log_p(smiles)))
            writer.write(record)
    run = runs.here(
        "ccn_sdf", *FORCEFIELD, "data.datapath=set.sdf", "trainer.max_epochs=1", *small_ccn()
    )
    predictor, atoms = load_model(run), next(frames(runs.folder / "set.sdf")).atoms
    assert len(atoms.info["bonds"]) == len(atoms) - 1
    assert np.isfinite(predictor.predict([atoms])[0]["energy"])
    with pytest.raises(ValueError, match="states no bonds"):
        predictor.predict([molecule("CH4")])


def test_savenet_does_not_train_on_records_that_lack_their_hydrogens(runs):
    from rdkit import Chem

    with Chem.SDWriter(str(runs.folder / "bare.sdf")) as writer:
        for number, text in enumerate(["CCO", "CCC", "CCN", "COC", "CNC"]):
            (record := Chem.MolFromSmiles(text)).SetProp("energy", str(-1.0 - number / 10))
            writer.write(record)
    with pytest.raises(
        ValueError, match=r"SaVeNet learns from positions, but .*frame 1.*hydrogens"
    ):
        runs.here("bare", "experiment=forcefield", "data.datapath=bare.sdf", "trainer.max_steps=1")


def test_a_tables_multiplicity_is_trained_on(runs):
    rows = "".join(f"{'C' * n}O,{m},{m / 2 + n / 9}\n" for n in range(1, 12) for m in (1, 3))
    (runs.folder / "spins.csv").write_text(f"smiles,multiplicity,target\n{rows}")
    job = "experiment=hcep", "data.datapath=spins.csv", "trainer.max_steps=1", *small_ccn()
    conditions = load_model(runs.here("spins", *job)).description.conditions
    assert conditions["spin_multiplicity"] == [1, 3]
