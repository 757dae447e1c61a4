"""Outputs with several jobs, or cut short, or renamed, give the right frames or stop."""

import pytest
from ase import units
from ase.test.fio.test_gamess_us import BUF_OUT

ORCA_START = "\n                                 * O   R   C   A *\n"
ORCA_END = "****ORCA TERMINATED NORMALLY****\n"
ORCA_JOB = """CARTESIAN COORDINATES (ANGSTROEM)
---------------------------------
  H 0.0 0.0 0.0
  H 0.0 0.0 {length}

Number of atoms                             ...      2
 Total Charge           Charge          ....    {charge}
 Multiplicity           Mult            ....    {multiplicity}
FINAL SINGLE POINT ENERGY {energy}
CARTESIAN GRADIENT
------------------

   1   H   :    0.0 0.0 {gradient}
   2   H   :    0.0 0.0 -{gradient}

"""


@pytest.mark.parametrize("charge", [0, 1])
def test_each_orca_job_is_a_frame(imported, refused, tmp_path, charge):
    first = ORCA_JOB.format(length=0.6, charge=0, multiplicity=1, energy=-1.1, gradient=0.1)
    state = {"charge": charge, "multiplicity": charge + 1}
    second = ORCA_JOB.format(length=0.7, energy=-1.2, gradient=0.02, **state)
    path = tmp_path / "a.out"
    path.write_text(f"{ORCA_START}{first}$$$$$$  JOB NUMBER  2 $$$$$$\n{second}{ORCA_END}")
    rows, _ = imported(path)
    assert [row.positions[1, 2] for row in rows] == [0.6, 0.7]
    assert [row.data["energy"][0] / units.Hartree for row in rows] == pytest.approx([-1.1, -1.2])
    forces = [row.data["forces"][1, 2] * units.Bohr / units.Hartree for row in rows]
    assert forces == pytest.approx([0.1, 0.02])
    assert rows[1].data.get("total_charge", 0) == charge
    path.write_text(ORCA_START + first + first + ORCA_END)
    refused("gradients of several structures", path)


def test_a_gaussian_job_on_an_excited_state_is_left_out(refused, faults, tmp_path):
    excited = " Total Energy, E(TD-HF/TD-DFT) =  -75.75\n Normal termination"
    text = (faults / "gaussian_cation.log").read_text().replace(" Normal termination", excited)
    (tmp_path / "a.log").write_text(text)
    refused("a.log, frame 1: it is an excited state", tmp_path / "a.log")


@pytest.mark.parametrize(
    "text",
    [
        "          Charge           :     0\n          Charge           :    -1\n",
        "  open shells     =     0\n          Spin multiplicity:     3\n",
    ],
)
def test_an_nwchem_log_of_two_states_is_refused(refused, tmp_path, text):
    (tmp_path / "a.nwo").write_text(f" Northwest Computational Chemistry Package\n{text}")
    refused("changes within this NWChem log", tmp_path / "a.nwo")


def test_a_gamess_log_of_two_jobs_is_refused(refused, tmp_path):
    (tmp_path / "a.log").write_text(f" GAMESS VERSION\n{BUF_OUT}{BUF_OUT}")
    refused("several jobs or steps", tmp_path / "a.log")


def test_a_dump_that_is_cut_anywhere_names_that_frame(imported, refused, faults, tmp_path):
    text, path = (faults / "no_energy.dump").read_text(), tmp_path / "a.dump"
    for end in (8, text.index("BOX"), text.index("2 Cu"), text.index("2 Cu") + 7, len(text) - 2):
        path.write_text(text + text[:end])
        refused("a.dump, frame 2: it is cut short", path)
    for line_end in ("\r\n", " \n"):
        path.write_bytes((2 * text).replace("\n", line_end).encode())
        assert [row.data["forces"][1, 2] for row in imported(path)[0]] == [-0.1, -0.1]


def test_a_renamed_cp2k_file_must_hold_positions(imported, refused, tmp_path):
    head, path = "2\n i = 0, time = 0.000, E = -17.1\n", tmp_path / "a.xyz"
    path.write_text(f"{head}O 0 0 -0.02\nH 0 0 0.02\n")
    refused("holds CP2K's forces or velocities", path, "--cell=9,9,9")
    path.write_text(f"{head}O 0 0 0\nH 0 0 0.97\n")
    assert imported(path, "--cell=9,9,9")[0][0].positions[1, 2] == 0.97


def test_an_atom_that_could_be_of_two_elements_is_refused(imported, refused, tmp_path):
    for label, elements in [("CA", "Ca or C"), ("HO1", "Ho or H")]:
        (tmp_path / "a.xyz").write_text(f"1\n\n{label} 0 0 0\n")
        refused(f"'{label}' could be {elements}", tmp_path / "a.xyz")
    (tmp_path / "a.xyz").write_text("2\n\nCa 0 0 0\nCL 0 0 2.5\n")
    assert imported(tmp_path / "a.xyz")[0][0].symbols == ["Ca", "Cl"]
    line = "ATOM      1  CA  GLY A   1       0.000   0.000   0.000  1.00  0.00"
    (tmp_path / "a.pdb").write_text(f"{line}\nEND\n")
    refused("'CA' could be Ca or C", tmp_path / "a.pdb")
    (tmp_path / "a.pdb").write_text(f"{line}           C\nEND\n")
    assert imported(tmp_path / "a.pdb")[0][0].symbols == ["C"]
