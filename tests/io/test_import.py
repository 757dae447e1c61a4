import gzip
import subprocess
import sys
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
import schnetpack as spk
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from conftest import executable
from models import rattled
from numpy.testing import assert_allclose


def crystals():
    frames = [rattled(bulk("Cu", cubic=True), seed) for seed in range(3)]
    for atoms in frames:
        atoms.calc = EMT()
        atoms.get_stress()
    return frames


def write(path, energy="energy", forces="forces", **info):
    """`crystals()` with the given field names. `info` maps names to functions of the frame."""
    lines = []
    for atoms in crystals():
        fields = {"Lattice": atoms.cell.array, energy: atoms.get_potential_energy()}
        fields |= {name: value(atoms) for name, value in info.items()}
        comment = " ".join(f'{k}="{" ".join(map(str, np.ravel(v)))}"' for k, v in fields.items())
        lines += ["4", f"Properties=species:S:1:pos:R:3:{forces}:R:3 {comment}"]
        lines += [
            " ".join(["Cu", *map(str, row)]) for row in np.c_[atoms.positions, atoms.get_forces()]
        ]
    path.write_text("\n".join(lines) + "\n")
    return path


def assert_crystals(rows, stress=False):
    for row, atoms in zip(rows, crystals(), strict=True):
        assert_allclose(row.positions, atoms.positions, atol=1e-7)
        assert_allclose(row.data["energy"], [atoms.get_potential_energy()])
        assert_allclose(row.data["forces"], atoms.get_forces(), atol=1e-7)
        if stress:
            assert_allclose(row.data["stress"], [atoms.get_stress(voigt=False)], atol=1e-9)


@pytest.mark.parametrize(
    "name", ["a.xyz", "a.extxyz.gz", "a.xyz.bz2", "a.traj", "a.db", "é b@1.xyz"]
)
def test_what_ase_writes(imported, tmp_path, name):
    draft = tmp_path / name.replace("@", "")  # which ASE reads as the start of an index
    ase.io.write(draft, crystals())
    path = draft.rename(tmp_path / name)
    assert_crystals(imported(path)[0], stress=True)


def test_the_result_serves_schnetpack_and_imports_again(imported, tmp_path):
    ase.io.write(tmp_path / "a.xyz", crystals())
    command = [executable("savenet"), "import", "a.xyz", "-o", "first.db"]
    report = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "3 structures of Cu" in report
    dataset = spk.data.ASEAtomsData(str(tmp_path / "first.db"), property_units={"energy": "kJ/mol"})
    assert dataset[1]["energy"].item() == pytest.approx(
        96.4853 * crystals()[1].get_potential_energy()
    )
    ase.db.connect(tmp_path / "first.db").delete([2])
    assert len(imported(tmp_path / "first.db", tmp_path / "a.xyz")[0]) == 5
    again = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)
    assert again.returncode == 1 and "exists already" in again.stderr


@pytest.mark.parametrize(
    "names",
    [("REF_energy", "REF_forces"), ("dft_energy", "dft_force"), ("Energy", "FORCES")],
)
def test_usual_names(imported, tmp_path, names):
    assert_crystals(imported(write(tmp_path / "a.xyz", *names))[0])


@pytest.mark.parametrize("voigt", [True, False])
@pytest.mark.parametrize("name", ["stress", "REF_stress", "virial", "dft_virial"])
def test_stress_and_virial(imported, tmp_path, name, voigt):
    def value(atoms):
        return atoms.get_stress(voigt) * (-atoms.get_volume() if "virial" in name else 1)

    assert_crystals(imported(write(tmp_path / "a.xyz", **{name: value}))[0], stress=True)


def test_files_as_people_save_them(imported, tmp_path):
    text = write(tmp_path / "clean.xyz").read_text()
    variants = [
        text.replace("\n", "\r\n"),
        "\ufeff" + text,
        text + "\n \n\n",
        text.rstrip(),
        text.replace("\n4\n", "\n\n4\n"),  # ASE would stop after the first frame
    ]
    for variant in variants:
        (tmp_path / "a.xyz.gz").write_bytes(gzip.compress(variant.encode()))
        assert_crystals(imported(tmp_path / "a.xyz.gz")[0])


def test_units(imported, tmp_path):
    path = write(tmp_path / "a.xyz", stress=lambda atoms: atoms.get_stress())
    options = "--energy-unit=Ha", "--length-unit=Bohr", "--stress-unit=GPa"
    row, atoms = imported(path, *options)[0][0], crystals()[0]
    assert_allclose(row.cell, atoms.cell * units.Bohr)
    assert_allclose(row.data["forces"], atoms.get_forces() * units.Hartree / units.Bohr)
    assert_allclose(row.data["stress"][0], atoms.get_stress(False) * units.GPa, atol=1e-12)


def test_doubtful_names_stop_the_import(imported, refused, tmp_path):
    path = tmp_path / "a.xyz"
    refused("no field 'enrgy'.*present are: .*energy", write(path), "--energy-key=enrgy")
    refused("forces could be forcs", write(path, forces="forcs"))
    refused("energy could be mace_energy", write(path, energy="mace_energy"))
    write(path, dft_energy=lambda atoms: 1.5, kinetic_energy=lambda atoms: 2.5)
    refused("frame 1: the energy could be (dft_)?energy or (dft_)?energy:", path)
    assert imported(path, "--energy-key=dft_energy")[0][0].data["energy"] == 1.5
    assert "energy" not in imported(path, "--energy-key=none")[0][0].data

    late = write(tmp_path / "b.xyz", energy="REF_energy").read_text()
    path.write_text(write(path).read_text() + late)
    refused("frame 4: the energy could be energy or ref_energy", path)


def test_broken_files_name_file_frame_and_cause(refused, tmp_path):
    path = tmp_path / "a.xyz"
    text = write(path).read_text()
    for cut in (text[: text.rindex("Cu")], text[: text.rindex("Cu") + 30]):
        path.write_text(cut)
        refused(r"a\.xyz, frame 3: it is cut short", path)
    refused("frame 1: dft_energy holds NaN", write(path, "x", dft_energy=lambda atoms: np.nan))
    refused(r"frame 1: dipole has shape \(4, 3\)", write(path, forces="dipole"))
    path.write_text("")
    refused("holds no frames", path)
    refused("no file", tmp_path / "typo.xyz")
    (tmp_path / "a.xyz.gz").write_bytes(gzip.compress(text.encode())[:-40])
    refused(r"a\.xyz\.gz, frame", tmp_path / "a.xyz.gz")


@pytest.mark.parametrize("name", ["slab.xyz", "slab.traj", "slab.db"])
def test_fixed_atoms_keep_their_forces(imported, tmp_path, name):
    slab = rattled(fcc111("Cu", (1, 1, 3), vacuum=5.0))
    forces = EMT().get_forces(slab)
    slab.calc = SinglePointCalculator(slab, energy=1.0, forces=forces)
    slab.set_constraint(FixAtoms([0]))
    ase.io.write(tmp_path / name, slab)
    assert_allclose(imported(tmp_path / name)[0][0].data["forces"], forces, atol=1e-7)


def test_isolated_atoms(imported, refused, tmp_path):
    def labelled(atoms, energy):
        atoms.info["REF_energy"] = energy
        return atoms

    boxed = Atoms("O", cell=[12, 12, 12], pbc=True)
    frames = [Atoms("H"), Atoms("H"), boxed, molecule("H2O"), bulk("Cu")]
    frames = list(map(labelled, frames, [-13.6, -13.6, -2042.0, -2080.0, -3.0]))
    ase.io.write(tmp_path / "a.xyz", frames)
    rows, metadata = imported(tmp_path / "a.xyz")
    assert [row.formula for row in rows] == ["H2O", "Cu"]
    assert np.take(metadata["atomrefs"]["energy"], [1, 8, 29]).tolist() == [-13.6, -2042, 0]
    ase.io.write(tmp_path / "a.xyz", labelled(Atoms("H"), -12.0), append=True)
    refused("frame 6: an isolated H atom", tmp_path / "a.xyz")


def test_npz(imported, refused, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a.npz"
    positions, forces = rng.normal(size=(2, 3, 3, 3))
    energies = np.array([1.0, 2.0, 3.0])
    kcal = units.kcal / units.mol

    np.savez(path, z=[8, 1, 1], R=positions, E=energies[:, None], F=np.asfortranarray(forces))
    refused("does not state its unit of energy", path)
    rows, _ = imported(path, "--energy-unit=kcal/mol")
    assert_allclose([row.data["forces"] for row in rows], forces * kcal)

    rmd17 = {"nuclear_charges": [8, 1, 1], "coords": positions, "old_indices": [5, 6, 7]}
    np.savez_compressed(path, **rmd17, energies=energies, forces=forces)
    assert_allclose([row.data["energy"][0] for row in imported(path)[0]], energies * kcal)

    padded = [[8, 1, 1], [8, 1, 0], [8, 1, 1]]
    np.savez(path, Z=padded, R=positions, F=forces, Q=[0, -1, 0], e_unit="Ha", r_unit="Bohr")
    row = imported(path)[0][1]
    assert (row.formula, row.data["total_charge"]) == ("HO", -1)
    assert_allclose(row.data["forces"], forces[1, :2] * units.Hartree / units.Bohr)


def test_outcar(imported, refused, tmp_path):
    path = Path(ase.__file__).parent / "test/testdata/vasp/OUTCAR_example_1"
    [row], _ = imported(path, "--energy-unit=Ha")  # VASP's units are not in doubt
    text = path.read_text()
    assert row.data["energy"] == float(text.split("free  energy   TOTEN  =")[-1].split()[0])
    theirs = ase.io.read(path)
    assert_allclose(row.positions, theirs.positions)
    assert_allclose(row.data["forces"], theirs.get_forces(apply_constraint=False))
    assert_allclose(row.data["stress"][0], theirs.get_stress(voigt=False), rtol=1e-7)
    [row], _ = imported(path, "--energy-key=energy")
    assert row.data["energy"] == float(text.split("energy(sigma->0) =")[-1].split()[0])
    (tmp_path / "OUTCAR").write_text(text[: text.rindex("FREE ENERGIE")])
    refused("OUTCAR, frame 1", tmp_path / "OUTCAR")


QUIP = "--energy-key=dft_energy --forces-key=dft_force --stress-key=dft_virial"


@pytest.mark.parametrize(
    ("name", "options", "counts", "first"),
    [
        ("wfl_boron_REF_keys.xyz", "", (38, 30), {"energy": -29.22760157}),
        ("quip_Si_dft_virial.xyz", QUIP, (16, 13), {"energy": -162.776422}),
        ("mace_tutorial_isolated_atoms.xyz", "", (18, 0), {}),
        (
            "metatrain_qm9_100.xyz",
            "--energy-key=U0 --energy-unit=Ha",
            (100, 0),
            {"energy": -40.47893 * units.Hartree},
        ),
        ("schnetpack_test_qm9.db", "--energy-key=energy_U0", (20, 0), {}),
        ("schnetpack_ethanol_plain.xyz", "", (1, 0), {}),
        ("ase_nh3_xtb_dipole.traj", "", (11, 0), {"energy": -120.4442351}),
        (
            "md17_ethanol_2000.npz",
            "--energy-unit=kcal/mol",
            (2000, 0),
            {"energy": -97208.406005 * units.kcal / units.mol},
        ),
        ("vasprun.xml", "", (3, 3), {"energy": -28.38622624, "stress": 0.00134701}),
        ("methane_ethane.sdf", "", (4, 0), {}),
    ],
)
def test_files_of_other_programs(imported, shared, name, options, counts, first):
    rows, _ = imported(shared / "formats" / name, *options.split())
    assert (len(rows), sum("stress" in row.data for row in rows)) == counts
    for label, value in first.items():
        assert rows[0].data[label].flat[0] == pytest.approx(value, rel=1e-9, abs=1e-8)


def test_a_zero_lattice_means_molecules(imported, shared):
    options = "--energy-key=potential --energy-unit=Ha --dipole-key=mu --dipole-unit=e*Bohr"
    rows, _ = imported(shared / "dipoles/water_dimer_1000.xyz.gz", *options.split())
    assert not any(row.pbc.any() for row in rows)
    assert rows[0].data["dipole_moment"][0, 2] == pytest.approx(-0.173454 * units.Bohr)


def test_ambiguous_and_unfinished_files_of_other_programs(refused, shared, tmp_path):
    refused("energy could be .*dft_energy", shared / "formats/quip_Si_dft_virial.xyz")
    text = (shared / "formats/vasprun.xml").read_text()
    (tmp_path / "vasprun.xml").write_text(text[: text.rindex("<calculation>") + 500])
    refused("frame 3: the file is cut short", tmp_path / "vasprun.xml")


def test_an_import_does_without_torch(tmp_path):
    """Loading it would take most of the time."""
    ase.io.write(tmp_path / "a.xyz", molecule("H2O"))
    script = "import sys, schnetpack_savenet.cli as c; c.main(); sys.exit('torch' in sys.modules)"
    command = [sys.executable, "-c", script, "import", "a.xyz", "-o", "a.db"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert ase.db.connect(tmp_path / "a.db").count() == 1
