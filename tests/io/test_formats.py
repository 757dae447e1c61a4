"""Each format gives the right values, or stops and says why."""

import json
import shutil
import tarfile
from pathlib import Path

import ase.db
import ase.io
import h5py
import numpy as np
import pytest
from ase import units
from ase.build import bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from numpy.testing import assert_allclose

from schnetpack_savenet.units import UnitError, conversion

ASE_DATA = Path(ase.__file__).parent / "test/testdata"
FORCE = units.Hartree / units.Bohr
LAYOUT = "Properties=species:S:1:pos:R:3:forces:R:3"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """What CP2K 2023.1 and 2026.1 wrote for water, and Quantum ESPRESSO 6.7 for silicon."""
    folder = tmp_path_factory.mktemp("outputs")
    with tarfile.open(Path(__file__).parents[1] / "fixtures/outputs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def h2(tmp_path):
    def write(comment, rows=("H 0 0 0 0 0 -0.01", "H 0 0 1.4 0 0 0.01")):
        (tmp_path / "h2.xyz").write_text("\n".join([str(len(rows)), comment, *rows]))
        return tmp_path / "h2.xyz"

    return write


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("runner/input.data", "--energy-unit=Ha --length-unit=Bohr", {"energy": -27.211}),
        ("states_its_units.xyz", "", {"energy": -27.211, "forces": [0, 0, -0.5142]}),
        ("apostrophe.xyz", "", {"energy": -10.5, "total_charge": -1}),
        ("net_charge.xyz", "", {"total_charge": 1}),
        ("gaussian_cation.log", "--energy-unit=Ha", {"total_charge": 1, "spin_multiplicity": 2}),
        ("gaussian_cation.log", "--energy-unit=Ha", {"energy": -75.95 * units.Hartree}),
        ("gaussian_turned_dipole.log", "", {"dipole_moment": [0.4164, 0, 0]}),
        ("gradient.xyz", "", {"forces": [-0.1, 0, 0]}),
        ("deepmd", "", {"energy": 0.5, "forces": [0, 0, 0.1]}),
        ("pressure_in_bar.xyz", "--stress-unit=bar --stress-sign=-1", {"stress": -0.1872}),
    ],
)
def test_labels_of_the_faulty_files(imported, faults, name, options, expected):
    [row], _ = imported(faults / name, *options.split())
    for label, value in expected.items():
        assert_allclose(row.data[label].ravel()[: np.size(value)], value, atol=5e-4)


def test_structures_of_the_faulty_files(imported, faults):
    def row(name, *options):
        return imported(faults / name, *options)[0][0]

    bond = row("runner/input.data", "--length-unit=Bohr").toatoms().get_distance(0, 1)
    assert bond == pytest.approx(0.741, abs=1e-3)
    assert row("capital_pos.xyz").positions[1, 0] == 0.96
    for name, side in [("periodic_sgdml.npz", 2.9), ("ipi_cell.xyz", 4), ("deepmd", 2.9)]:
        assert row(name).pbc.all() and np.allclose(row(name).cell, side * np.eye(3))
    assert row("numbered_symbols.xyz").symbols == ["O", "H"]
    assert row("types_only.dump", "--types=Cu,O").symbols == ["Cu", "O"]
    assert row("no_energy.dump").data.keys() == {"forces"}
    assert len(imported(faults / "zero_weight.xyz")[0]) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("extra_column.xyz", "frame 1: atom 1 has 8 columns, but Properties"),
        ("gaussian_failed_scf.log", "frame 1: its SCF did not converge"),
        ("unconverged_OUTCAR", "frame 1: its SCF did not converge"),
        ("types_only.dump", "numbered types up to 2.*--types"),
        ("cp2k-frc-1.xyz", "holds CP2K's forces, not positions"),
        ("mlip.cfg", "is an MLIP .cfg file.*write extxyz"),
        ("pressure_in_bar.xyz", "stress is typically 3e.05 eV/Å³.*--stress-unit"),
    ],
)
def test_faulty_files_that_stop(refused, faults, name, message):
    refused(f"{name}.*{message}", faults / name)


def test_a_failed_frame_is_named_and_the_others_stay(imported, faults, capsys):
    rows, _ = imported(faults / "gaussian_failed_scf.log", faults / "gaussian_cation.log")
    assert [row.data["total_charge"] for row in rows] == [1]
    assert "gaussian_failed_scf.log, frame 1: its SCF did not" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["aspirin_train", "toluene_test"])
def test_rmd17_needs_no_option(imported, shared, name):
    path = shared / f"molecules/rmd17_{name}_01.npz"
    rows, _ = imported(path)
    assert_allclose(rows[-1].data["forces"], np.load(path)["forces"][-1] * units.kcal / units.mol)


@pytest.mark.parametrize(
    "stated",
    [
        "energy_unit=Hartree length_unit=Bohr",
        "Energy-Units=a.u. positions_unit=a.u.",
        "units=atomic",
        r'units="_JSON {\"energy\": \"Ha\", \"positions\": \"Bohr\"}"',
    ],
)
def test_units_that_a_file_states_win(imported, h2, stated):
    [row], _ = imported(h2(f"{LAYOUT} energy=-1 {stated}"), "--energy-unit=Ry")
    assert row.data["energy"] == pytest.approx(-units.Hartree)
    assert row.data["forces"][1, 2] == pytest.approx(0.01 * FORCE)
    assert row.positions[1, 2] == pytest.approx(1.4 * units.Bohr)


def test_units_in_doubt_are_refused(refused, h2):
    refused("means a million", h2(f"{LAYOUT} energy=-1"), "--energy-unit=MeV")
    refused("does not say what it is the unit of", h2(f"{LAYOUT} energy=-1 unit=kcal/mol"))
    assert conversion("a.u.", "Debye") == pytest.approx(2.541746)
    with pytest.raises(UnitError):
        conversion("arb. unit", "e Ang")


@pytest.mark.parametrize(
    ("columns", "sign"),
    [("frc:R:3", 1), ("fx:R:1:fy:R:1:fz:R:1", 1), ("energy_gradient:R:3", -1), ("Grad:R:3", -1)],
)
def test_other_names_of_the_forces(imported, h2, columns, sign):
    [row], _ = imported(h2(f"properties=Species:S:1:positions:R:3:{columns} energy=-1"))
    assert row.data["forces"][1].tolist() == [0, 0, 0.01 * sign] and row.data["energy"] == -1


@pytest.mark.parametrize(
    "remark",
    ["name=2'-deoxy", "a=3' b=5'", "smiles=[O-]C", "x={", "empty=", "it's", r"p=C:\data\ "],
)
def test_no_remark_swallows_the_fields_after_it(imported, h2, remark):
    [row], _ = imported(h2(f'{remark} energy=-1.5D+00 Lattice="5 0 0 0 5 0 0 0 5" {LAYOUT}'))
    assert row.data["energy"] == -1.5 and row.pbc.all() and "forces" in row.data


def test_symbols_and_numbers_as_people_write_them(imported, refused, h2, capsys):
    [row], _ = imported(h2("water", ["8 0 0 0 -0.8", "D 0 0 1.0D-01 0.4", "h2 0 1 0 0.4"]))
    assert row.symbols == ["O", "H", "H"] and row.positions[1, 2] == 0.1
    assert "extra_columns" in capsys.readouterr().out
    refused("'Xx' is not the symbol", h2("", ["Xx 0 0 0"]))
    refused("numbered types", h2("Atoms. Timestep: 0", ["1 0 0 0", "2 0 0 1"]))
    refused("never closed", h2(f'name="water energy=-1 {LAYOUT}'))
    refused("has cell= and no Lattice", h2(f'cell="5 5 5" {LAYOUT}'))
    [row], _ = imported(h2(LAYOUT), "--cell=5,6,7", "--length-unit=Bohr")
    assert_allclose(row.cell, np.diag([5, 6, 7]))


def test_the_report_lists_every_field_that_was_not_used(imported, h2, capsys):
    imported(h2("Properties=species:S:1:pos:R:3:push:R:3 energy=-1 gap=2"))
    assert "not used: gap, push" in capsys.readouterr().out


def test_a_weight_of_zero_removes_a_label_even_if_it_is_nan(imported, h2):
    fields = "energy=nan config_energy_weight=0 config_weight=2 config_forces_weight=1.5"
    [row], _ = imported(h2(f"{LAYOUT} {fields}"))
    assert row.data.keys() == {"forces", "_forces_weight"} and row.data["_forces_weight"] == 3


def test_the_energy_is_the_one_that_the_forces_belong_to(imported, tmp_path):
    atoms = bulk("Al")
    atoms.calc = SinglePointCalculator(atoms, energy=-3.70, free_energy=-3.71, forces=[[0, 0, 0]])
    ase.io.write(tmp_path / "a.xyz", atoms)
    assert imported(tmp_path / "a.xyz")[0][0].data["energy"] == -3.71


def test_sgdmls_lattice_has_its_vectors_in_columns(imported, tmp_path):
    cell = np.array([[3.0, 0, 0], [1, 3, 0], [0.5, 1, 3]])
    arrays = {"z": [29] * 3, "R": np.random.default_rng(0).random((3, 3, 3))}
    for name, stored in [("lattice", cell.T), ("cell", cell), ("cell", [cell] * 3)]:
        np.savez(tmp_path / "a.npz", **arrays, **{name: stored})
        assert_allclose([row.cell for row in imported(tmp_path / "a.npz")[0]], [cell] * 3)


def test_outcars_of_vdw_on_the_fly_and_charged_runs(imported, refused, tmp_path):
    path, text = tmp_path / "OUTCAR", (ASE_DATA / "vasp/OUTCAR_example_1").read_text()
    [plain], _ = imported(ASE_DATA / "vasp/OUTCAR_example_1")
    start = text.index(" POSITION ")
    head, rule, *rows = text[start:].splitlines(keepends=True)[: 2 + plain.natoms]
    with_vdw = [head.rstrip() + ", FORCE-w/o vdW (eV/Angst)\n", rule]
    with_vdw += [row.rstrip() + " 1.0 2.0 3.0\n" for row in rows]
    learned = head.rstrip() + " (ML)\n" + rule + " 1 1 1 9 9 9\n" * plain.natoms
    learned += (
        "  ML FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)\n  free  energy ML TOTEN  = 7 eV\n"
    )
    for variant in (
        text.replace("".join([head, rule, *rows]), "".join(with_vdw)),
        text[:start] + learned + text[start:] + learned,
    ):
        path.write_text(variant)
        [row], _ = imported(path)
        assert row.data["energy"] == plain.data["energy"]
        assert_allclose(row.data["forces"], plain.data["forces"])

    path.write_text(text.replace("NELECT =     180.0000", "NELECT =     181.0000"))
    assert imported(path)[0][0].data["total_charge"] == -1
    n_steps = text.count("Iteration")
    path.write_text(text.replace("NELM   =    120", f"NELM   =    {n_steps}"))
    refused("its SCF did not converge", path)


def test_a_vasprun_step_that_used_all_its_scf_steps_is_left_out(imported, shared, tmp_path):
    text = (shared / "formats/vasprun.xml").read_text()
    counts = [step.count("<scstep>") for step in text.split("<calculation>")[1:]]
    (tmp_path / "vasprun.xml").write_text(text.replace('"NELM">    60', f'"NELM">{max(counts)}'))
    assert len(imported(tmp_path / "vasprun.xml")[0]) == len(counts) - counts.count(max(counts))


def test_linked_gaussian_jobs_and_the_dipole_of_an_ion(imported, faults, tmp_path):
    neutral = (faults / "gaussian_turned_dipole.log").read_text()
    ion = neutral.replace("Charge =  0 Multiplicity = 1", "Charge =  1 Multiplicity = 2")
    (tmp_path / "a.log").write_text(neutral + ion)
    first, second = imported(tmp_path / "a.log")[0]
    # The standard orientation's origin lies at x = 0.12 Å of the input's.
    assert_allclose(
        second.data["dipole_moment"] - first.data["dipole_moment"], [[0.12, 0, 0]], atol=1e-9
    )


ORCA = """
                                 * O   R   C   A *
CARTESIAN COORDINATES (ANGSTROEM)
---------------------------------
  O      0.000000    0.000000    0.000000
  H      0.600000    0.760000    0.000000
  H      0.600000   -0.760000    0.000000

Number of atoms                             ...      3
 Total Charge           Charge          ....    1
 Multiplicity           Mult            ....    2
FINAL SINGLE POINT ENERGY       -75.950000000000
                             ****ORCA TERMINATED NORMALLY****
"""


def test_orca(imported, refused, tmp_path):
    (path := tmp_path / "a.out").write_text(ORCA)
    [row], _ = imported(path, "--energy-unit=Ha")
    values = [row.data[name][0] for name in ("energy", "total_charge", "spin_multiplicity")]
    assert values == pytest.approx([-75.95 * units.Hartree, 1, 2])
    path.write_text(ORCA.replace("0000\n   ", "0000 (Wavefunction not fully converged!)\n   "))
    refused("did not converge", path)


def test_quantum_espresso(imported, refused, outputs):
    [row], _ = imported(outputs / "espresso/si50.out", "--energy-unit=Ry")
    assert row.data["energy"] == pytest.approx(-16.12335035 * units.Rydberg)
    assert row.data["total_charge"] == 1
    refused("convergence NOT achieved", outputs / "espresso/si2.out")


@pytest.mark.parametrize("version", ["cp2k2023", "cp2k2026"])
def test_cp2k(imported, refused, outputs, version, tmp_path):
    [ion], _ = imported(outputs / version / "ion/w.out")
    assert ion.symbols == ["O", "H", "H"] and np.allclose(ion.cell, np.diag([4, 4.2, 4.4]))
    assert (ion.data["total_charge"], ion.data["spin_multiplicity"]) == (1, 2)
    assert ion.data["energy"] == pytest.approx(-16.72004658 * units.Hartree)
    assert ion.data["forces"][0, 0] == pytest.approx(-10.3961, abs=1e-3)
    assert ion.data["stress"][0, 0, 0] == pytest.approx(19.18584662 * units.GPa)
    refused("did not converge", outputs / version / "bad/w.out")

    run = shutil.copytree(outputs / version / "md", tmp_path / "md")
    for name in ("w.out", "w-pos-1.xyz", "w-frc-1.xyz"):
        rows, _ = imported(run / name)
        assert len(rows) == 4 and rows[0].pbc.all() and rows[0].positions[1, 1] == 0.76
        assert rows[0].data["forces"][0, 0] == pytest.approx(-0.1612641689 * FORCE)
    log = (run / "w.out").read_text().replace("SCF run converged", "SCF run NOT converged", 1)
    (run / "w.out").write_text(log)
    assert len(imported(run / "w-pos-1.xyz")[0]) == 3
    (run / "w.out").unlink()
    (run / "w-1.cell").unlink()
    refused("states no cell", run / "w-pos-1.xyz")
    assert not imported(run / "w-pos-1.xyz", "--cell=none")[0][0].pbc.any()


def test_deepmd_systems_as_dpdata_writes_them(imported, tmp_path):
    import dpdata

    system = dpdata.LabeledSystem(ASE_DATA / "vasp/OUTCAR_example_1", "vasp/outcar")
    system.to("deepmd/npy", tmp_path / "all/first")
    system.to("deepmd/raw", tmp_path / "all/more/second")
    [expected], _ = imported(ASE_DATA / "vasp/OUTCAR_example_1")
    rows, _ = imported(tmp_path / "all")
    assert len(rows) == 2
    for row in rows:
        for name in ("energy", "forces", "stress"):
            assert_allclose(row.data[name], expected.data[name], atol=1e-5)


def test_aselmdb(imported, tmp_path):
    pytest.importorskip("ase_db_backends")
    atoms = molecule("OH")
    atoms.calc = SinglePointCalculator(atoms, energy=-3.0)
    with ase.db.connect(tmp_path / "a.aselmdb") as database:
        database.write(atoms, data={"charge": -1, "spin": 1})
    [row], _ = imported(tmp_path / "a.aselmdb")
    assert (row.data["energy"], row.data["total_charge"]) == (-3, -1)


def test_a_lammps_data_file_without_masses_needs_its_types(imported, refused, tmp_path):
    ase.io.write(path := tmp_path / "a.lammps-data", bulk("NaCl", "rocksalt", 5.6), "lammps-data")
    refused("numbered types", path)
    assert imported(path, "--types=Cl,Na")[0][0].symbols == ["Na", "Cl"]


def test_formats_that_are_not_read_are_named(refused, tmp_path):
    with h5py.File(tmp_path / "ani.h5", "w") as file:
        file["H2/energies"] = [1.0]
    refused("is an HDF5 file.*write extxyz", tmp_path / "ani.h5")
    (tmp_path / "a.json").write_text(json.dumps({"@module": "pymatgen.core.structure"}))
    refused("is pymatgen JSON", tmp_path / "a.json")
    (tmp_path / "a.out").write_text(
        "   Psi4: An Open-Source Ab Initio Electronic Structure Package"
    )
    refused("is a Psi4 log", tmp_path / "a.out")
    (tmp_path / "a.castep").write_text((ASE_DATA / "castep/md.castep").read_text()[:3000] + "\n")
    refused("CASTEP", tmp_path / "a.castep")
    (tmp_path / "a.bin").write_bytes(bytes(range(256)))
    refused("in no format that is known", tmp_path / "a.bin")
