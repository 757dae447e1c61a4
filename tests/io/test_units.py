"""A unit that a file states is applied, or the import stops."""

import numpy as np
import pytest
from ase import units

FORCE = units.Hartree / units.Bohr
KCAL = units.kcal / units.mol
CELL = 'Lattice="9 0 0 0 9 0 0 0 9"'


@pytest.fixture
def h2(tmp_path):
    def write(*comments, forces="forces", name="h2.xyz"):
        layout = f"Properties=species:S:1:pos:R:3:{forces}:R:3"
        rows = "H 0 0 0 0 0 -1\nH 0 0 1 0 0 1\n"
        (tmp_path / name).write_text("".join(f"2\n{layout} {each}\n{rows}" for each in comments))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("comment", "forces", "options", "expected"),
    [
        (
            "energy=1 e_unit=Hartree coordinates_unit=Bohr",
            "forces",
            "",
            (units.Hartree, FORCE, units.Bohr),
        ),
        ("energy=1 energy_unit=Ha force_unit=eV/A", "forces", "", (units.Hartree, 1, 1)),
        ("energy=1 Ha", "forces", "--forces-unit=eV/A", (units.Hartree, 1, 1)),
        ("energy=1 (kcal/mol)", "forces", "--energy-unit=kcal/mol", (KCAL, KCAL, 1)),
        ("ref_energy=1 ref_units=atomic", "ref_forces", "", (units.Hartree, FORCE, 1)),
        ("ref_energy=1 ref_energy_unit=Ha", "ref_forces", "", (units.Hartree, units.Hartree, 1)),
        (
            "energy_kcal=1",
            "forces_Ha_per_Bohr",
            "--energy-key=energy_kcal --forces-key=forces_Ha_per_Bohr",
            (KCAL, FORCE, 1),
        ),
        ("energy_b97_d=1", "forces", "--energy-key=energy_b97_d", (1, 1, 1)),
    ],
)
def test_stated_units_are_applied(imported, h2, capsys, comment, forces, options, expected):
    [row], _ = imported(h2(comment, forces=forces), *options.split())
    values = row.data["energy"][0], row.data["forces"][1, 2], row.positions[1, 2]
    assert values == pytest.approx(expected)
    assert "not used" not in capsys.readouterr().out


def test_the_unit_in_the_name_of_a_stress(imported, h2):
    [row], _ = imported(h2(f'{CELL} stress_GPa="1 1 1 0 0 0"'), "--stress-key=stress_GPa")
    assert row.data["stress"][0] == pytest.approx(units.GPa * np.eye(3))


@pytest.mark.parametrize(
    ("comment", "options", "message"),
    [
        ("energy=1 Ha", "", "energy is in Ha, and forces states no unit.*--forces-unit"),
        ("energy_hartree=1", "--energy-key=energy_hartree", "forces states no unit"),
        ("energy_bohr=1", "--energy-key=energy_bohr", "no unit of the energy"),
        ("energy=1 u_unit=Ha", "", "u_unit=Ha does not say.*--energy-unit"),
        ("energy=1 atom_unit=Bohr", "", "atom_unit=Bohr does not say.*--length-unit"),
        ("dft_energy=1 ref_energy_unit=Ha", "", "may or may not hold for dft_energy"),
    ],
)
def test_units_in_doubt_stop(refused, h2, comment, options, message):
    refused(f"h2.xyz, frame 1: .*{message}", h2(comment), *options.split())


def test_units_that_were_not_applied_are_listed(imported, h2, capsys):
    imported(h2("energy=1 gap=2 gap_unit=Ha time_unit=fs energy_unit=eV"))
    assert "not used: gap, gap_unit, time_unit\n" in capsys.readouterr().out


def test_a_deepmd_folder_obeys_the_options(imported, faults):
    [row], _ = imported(faults / "deepmd", "--energy-unit=Ha", "--forces-sign=-1")
    assert row.data["energy"] == pytest.approx(0.5 * units.Hartree)
    assert row.data["forces"][0, 2] == pytest.approx(-0.1 * units.Hartree)


def test_xsf_forces_need_their_unit(imported, refused, tmp_path):
    (path := tmp_path / "a.xsf").write_text("ATOMS\nO 0 0 0 0 0 -0.1\nH 0 0 1.0 0 0 0.1\n")
    refused("aenet.*--forces-unit", path)
    for unit, size in [("eV/Ang", 1), ("Ha/Ang", units.Hartree)]:
        [row], _ = imported(path, f"--forces-unit={unit}")
        assert row.data["forces"][1, 2] == pytest.approx(0.1 * size)


def test_one_kind_of_energy_serves_a_whole_file(imported, refused, h2):
    near, far = "energy=-1.0 free_energy=-1.01", "energy=-1.0 free_energy=-1.5"
    for other in (far, "energy=-1.0"):
        refused("frame 2: its energy would be taken from energy.*--energy-key", h2(near, other))
    rows, _ = imported(h2(near, far), "--energy-key=free_energy")
    assert [row.data["energy"][0] for row in rows] == [-1.01, -1.5]
    rows, _ = imported(h2("energy=-2.0 free_energy=-2.0", near))
    assert [row.data["energy"][0] for row in rows] == [-2, -1.01]


def test_a_stress_has_its_own_weight_and_not_the_virials(imported, h2):
    weights = "config_stress_weight=2 config_virials_weight=0"
    [row], _ = imported(h2(f'{CELL} stress="0.1 0 0 0 0 0" {weights}'))
    assert row.data["stress"][0, 0, 0] == 0.1 and row.data["_stress_weight"] == 2
    [row], _ = imported(h2(f'{CELL} virial="0.1 0 0 0 0 0" {weights}'))
    assert "stress" not in row.data


@pytest.mark.parametrize(
    ("option", "own", "rival"),
    [("charge", "q=-2", "charge=-2"), ("spin", "m=3", "mult=3"), ("split", "s=val", "split=test")],
)
def test_a_given_key_does_not_hide_the_usual_one(refused, h2, option, own, rival):
    files = h2(own), h2(rival, name="b.xyz")
    refused(f"b.xyz.* has no field '{own[0]}'", *files, f"--{option}-key={own[0]}")
