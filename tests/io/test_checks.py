"""Labels are checked against each other, and honest ones pass."""

import ase.io
import numpy as np
import pytest
import schnetpack as spk
from ase import Atoms, units
from ase.build import molecule
from ase.calculators.emt import EMT
from ase.optimize import BFGS
from models import emt_copper, rattled, relabelled, with_emt


@pytest.fixture(scope="module")
def copper():
    return emt_copper(60)


@pytest.fixture
def written(tmp_path):
    def write(frames, name="a.xyz"):
        ase.io.write(tmp_path / name, frames)
        return tmp_path / name

    return write


def scaled(frames, **factors):
    return [
        relabelled(a, *a.calc.results, **{k: x * a.calc.results[k] for k, x in factors.items()})
        for a in frames
    ]


@pytest.mark.parametrize("zero", [-45_000.0, -4.0])
def test_failed_frames_are_left_out_and_named(copper, imported, written, capsys, zero, tmp_path):
    frames = [relabelled(a, "forces", energy=a.get_potential_energy() + 8 * zero) for a in copper]
    frames[3] = relabelled(frames[3], "forces", energy=0.0)
    frames[20] = relabelled(frames[20], "energy", forces=np.full((8, 3), 1e4))
    frames[21] = relabelled(frames[21], "forces", energy=frames[21].get_potential_energy() - 25)
    rows, _ = imported(written(frames))
    report = capsys.readouterr().out
    assert "a.xyz, frame 4: its energy of 0 eV" in report
    assert "a.xyz, frame 21: its forces reach 1e+04" in report and "frame 22: its energy" in report

    kept = [a.get_potential_energy() for n, a in enumerate(frames) if n not in (3, 20, 21)]
    assert [row.id for row in rows] == list(range(1, 58))
    dataset = spk.data.ASEAtomsData(str(tmp_path / "out.db"))
    assert [dataset[n]["energy"].item() for n in range(len(dataset))] == pytest.approx(kept)
    assert len(imported(written(frames), "--checks=off")[0]) == 60


def test_honest_high_energy_frames_stay(copper, imported, written):
    dimers = [Atoms("Cu2", [[0, 0, 0], [r, 0, 0]]) for r in (0.6, 0.9, 1.2, 1.6, 2.2, 4.0, 7.0)]
    strained = [copper[0].copy() for _ in range(3)]
    for atoms, factor in zip(strained, (0.65, 0.8, 1.6), strict=True):
        atoms.set_cell(atoms.cell * factor, scale_atoms=True)
    contact = copper[1].copy()
    contact.positions[0] = contact.positions[1] + [0.9, 0, 0]
    frames = [*copper, *map(with_emt, [*dimers, *strained, contact])]
    assert max(abs(atoms.get_forces()).max() for atoms in frames) > 300
    assert len(imported(written(frames))[0]) == len(frames)


def test_files_of_two_codes_do_not_mix(copper, refused, written):
    other = [relabelled(a, "forces", energy=a.get_potential_energy() - 4e4) for a in copper[:25]]
    refused("frames are like it; keep to one method", written(copper), written(other, "b.xyz"))


@pytest.mark.parametrize(
    ("factors", "message", "remedy"),
    [
        ({"forces": -1}, "forces and energies disagree in sign", "--forces-sign=-1"),
        ({"stress": -1}, "stress and forces disagree in sign", "--stress-sign=-1"),
        ({"stress": 1 / units.GPa}, "perhaps GPa", "--stress-unit=GPa"),
        ({"stress": -10 / units.GPa}, "perhaps kbar.*sign", "--stress-unit=kbar --stress-sign=-1"),
        ({"stress": 1 / units.bar}, "perhaps bar", "--stress-unit=bar"),
        (
            {"energy": 1 / units.Hartree},
            "energies change 0.03.* times as much",
            "--energy-unit=Ha --forces-unit=eV/Ang --stress-unit=eV/Ang^3",
        ),
    ],
)
def test_wrong_signs_and_units_stop(copper, imported, refused, written, factors, message, remedy):
    rows, _ = imported(path := written(scaled(copper, **factors)), *remedy.split())
    assert rows[5].data["stress"][0] == pytest.approx(copper[5].get_stress(voigt=False), abs=1e-6)
    assert rows[5].data["forces"] == pytest.approx(copper[5].get_forces(), abs=1e-6)
    path.with_name("out.db").unlink()
    refused(f"a.xyz: .*{message}", path)


def test_only_the_file_with_gradients_is_named(copper, refused, written):
    good, bad = written(copper[:30]), written(scaled(copper[30:], forces=-1), "b.xyz")
    refused(r"import: \S*b.xyz: its forces and energies disagree", good, bad)


def test_perfect_crystals_have_their_stress_checked_by_their_energy(refused, written):
    refused("stress and energies disagree", written(scaled(emt_copper(30, rattle=0), stress=-1)))


@pytest.mark.parametrize(
    "name",
    [
        "molecules/rmd17_ethanol_train.xyz.gz",
        "molecules/3bpa_train_300K.xyz.gz",
        "periodic/silicon_train.xyz.gz",
        "periodic/molybdenum_train.xyz.gz",
        "periodic/water_test.xyz.gz",
        "dipoles/batio3_born_charges.xyz.gz",
    ],
)
def test_real_data_passes_whole_and_stops_with_gradients(imported, refused, shared, name):
    refused("forces and energies disagree in sign", shared / name, "--forces-sign=-1")
    assert len(imported(shared / name)[0]) == len(ase.io.read(shared / name, ":"))


@pytest.mark.parametrize(("hydrogen", "oxygen"), [(-13.6, -2042.0), (-10.7, -2042.0), (0.0, 0.0)])
def test_isolated_atoms_of_another_code_stop(refused, written, hydrogen, oxygen):
    water = [relabelled(rattled("H2O", n), energy=-138.0 + 0.01 * n) for n in range(5)]
    lone = [relabelled(Atoms("H"), energy=hydrogen), relabelled(Atoms("O"), energy=oxygen)]
    refused("another zero of energy", written(water + lone))


def test_one_rare_elements_reference_is_checked_too(refused, written):
    cluster = molecule("C60") + Atoms("H", [[5.0, 0, 0]])
    frames = [relabelled(molecule("C60"), energy=-420.0), relabelled(cluster, energy=-423.0)]
    lone = [relabelled(Atoms("C"), energy=0.0), relabelled(Atoms("H"), energy=-200.0)]
    refused("a bound H atom would have", written(frames + lone))


def test_atomrefs_that_are_subtracted_already_stop(refused, tmp_path):
    references = np.zeros(100)
    references[[1, 8]] = -10.7, -102.6
    path, atomrefs = str(tmp_path / "a.db"), {"energy": references.tolist()}
    dataset = spk.data.ASEAtomsData.create(path, "Ang", {"energy": "eV"}, atomrefs)
    dataset.add_systems([{"energy": np.array([-14.03])}], [molecule("H2O")])
    refused("subtracted already", path)


@pytest.mark.parametrize("name", ["rmd17_ethanol_train", "3bpa_train_300K"])
def test_twenty_frames_of_a_molecule_show_a_wrong_sign(
    imported, refused, written, shared, capsys, name
):
    frames = ase.io.read(shared / f"molecules/{name}.xyz.gz", ":200:10")
    refused("disagree in sign", written(frames), "--forces-sign=-1")
    imported(written(frames))
    assert "could not judge" not in capsys.readouterr().out
    imported(written(frames[:6]), "--forces-sign=-1")
    assert "could not judge the sign and unit of the forces" in capsys.readouterr().out


@pytest.mark.parametrize("step", [1, 10])
def test_zeros_in_place_of_forces_stop(copper, refused, written, shared, step):
    ethanol = ase.io.read(shared / "molecules/rmd17_ethanol_train.xyz.gz", ":60")
    for frames in (list(copper), ethanol):
        frames[::step] = scaled(frames[::step], forces=0)
        refused(r"frame \d+: it has exactly 0 for its forces.*forces_weight=0", written(frames))


def test_zeros_in_place_of_a_stress_are_left_out_or_stop(
    copper, imported, refused, written, capsys
):
    crystals = scaled(emt_copper(10, rattle=0), stress=0)
    refused("exactly 0 for its stress although its cell is strained", written(crystals))
    rows, _ = imported(written([*copper[:5], *scaled(copper[5:6], stress=0), *copper[6:]]))
    assert [row.id for row in rows if "stress" not in row.data] == [6]
    assert "not relaxed; the first is frame 6" in capsys.readouterr().out


def test_the_zeros_of_crystals_and_relaxed_structures_stay(copper, imported, written):
    alloy = copper[0].copy()
    alloy.symbols[[0, 1, 6]] = ["Au", "Ag", "Ni"]
    alloy.calc = EMT()
    BFGS(alloy, logfile=None).run(fmax=1e-3)
    relaxed = scaled([with_emt(alloy)], forces=0, stress=0)
    moving = [with_emt(rattled(alloy, seed)) for seed in range(20)]
    frames = [*copper, *scaled(emt_copper(10, rattle=0), forces=0), *relaxed, *moving]
    for honest in (frames, relaxed + moving, conformers()):
        rows, _ = imported(written(honest))
        assert len(rows) == len(honest) and all("forces" in row.data for row in rows)


def conformers():
    """Return relaxed conformers of a flexible molecule, with forces of exactly 0."""
    from rdkit import Chem
    from rdkit.Chem import AllChem

    chain = Chem.AddHs(Chem.MolFromSmiles("OCC(N)CC(=O)O"))
    AllChem.EmbedMultipleConfs(chain, 20, randomSeed=0)
    results = AllChem.MMFFOptimizeMoleculeConfs(chain, maxIters=2000)
    numbers = [atom.GetAtomicNum() for atom in chain.GetAtoms()]
    forces = np.zeros((len(numbers), 3))
    return [
        relabelled(Atoms(numbers, each.GetPositions()), energy=0.0434 * energy, forces=forces)
        for each, (_, energy) in zip(chain.GetConformers(), results, strict=True)
    ]
