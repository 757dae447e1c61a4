"""`savenet lammps` runs real scripts on 1, 2 and 4 ranks, and is held against the calculator.

The model's weights are strong and in float64, so that a feature missing at a border would show.
"""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111
from conftest import executable
from models import rattled, write_force_field
from numpy.testing import assert_allclose

import schnetpack_savenet
from schnetpack_savenet import SaVeNetCalculator
from schnetpack_savenet.interfaces.lammps.script import commands_in, words_of
from schnetpack_savenet.interfaces.lammps.thermo import has_pair_energy_in_a_formula

pytest.importorskip("lammps")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="there is no wheel of MPICH")

ELEMENTS = ["O", "Cu", "Cu"]  # by type
BAR = 1 / 1.6021765e6  # in eV/Å³, by LAMMPS's own constant
MODEL = "pair_style savenet model.safetensors float64\npair_coeff * * O Cu Cu\n"
OBSERVERS = """
compute energies all pe/atom
compute stresses all stress/atom NULL virial
compute virial all pressure NULL virial
variable columns string "id type x y z fx fy fz c_energies c_stresses[*]"
thermo_style custom step epair pe c_virial[*]
"""
# This leaves the state in files that are named by the variable `name`.
REPORT = """
run 0
print "$(pe:%.15g) $(c_virial[1]:%.15g) $(c_virial[2]:%.15g) $(c_virial[3]:%.15g) &
$(c_virial[6]:%.15g) $(c_virial[5]:%.15g) $(c_virial[4]:%.15g)" file ${name}.totals
dump state all custom 1 ${name}.dump ${columns}
dump_modify state sort id format float %.15g
run 0
undump state
"""


def report(name):
    return f"variable name string {name}\ninclude report.in\n"


def start(name, boundary="p p p", units="metal"):
    return f"clear\nunits {units}\nboundary {boundary}\nread_data {name}.data\nmass * 60\n"


def write_data(path, atoms):
    atoms = atoms.copy()
    atoms.symbols = [["O", "Cu", "Ag"][n % 3] for n in range(len(atoms))]
    ase.io.write(path, atoms, "lammps-data", specorder=["O", "Cu", "Ag"], reduce_cell=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lammps")
    options = {"moments": True, "max_degree": 3, "n_interactions": 3}
    write_force_field(folder / "model.safetensors", "ForceFieldHead", **options)
    (folder / "report.in").write_text(REPORT)
    write_data(folder / "long.data", rattled(bulk("Cu").repeat((14, 3, 3))))
    write_data(folder / "tiny.data", rattled(bulk("Cu").repeat((3, 1, 1))))
    slab = rattled(fcc111("Cu", (3, 4, 3), orthogonal=True))
    slab.cell[2, 2] = 60  # Most ranks then have no atoms.
    slab.positions[:, 2] += 0.5
    write_data(folder / "slab.data", slab)
    return folder


def lammps(folder, script, n_ranks=1, *flags):
    (folder / "in.lmp").write_text(script)
    launcher = [executable("mpirun"), "-n", str(n_ranks)] if n_ranks > 1 else []
    command = [*launcher, executable("savenet"), "lammps", "-in", "in.lmp", *flags]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )


def assert_is_the_calculators(folder, name, energy_unit=1.0, pressure_unit=BAR):
    frame = ase.io.read(folder / f"{name}.dump", format="lammps-dump-text")
    table = np.loadtxt(folder / f"{name}.dump", skiprows=9)
    symbols = [ELEMENTS[int(each) - 1] for each in table[:, 1]]
    atoms = Atoms(symbols, table[:, 2:5], cell=frame.cell, pbc=frame.pbc)
    atoms.calc = SaVeNetCalculator(folder / "model.safetensors", "cpu", "float64")
    atoms.calc.predictor.model.representation.backend = "torch"
    energy, *pressure = np.loadtxt(folder / f"{name}.totals")

    assert np.abs(atoms.get_forces()).max() > 0.01
    assert_allclose(table[:, 5:8] * energy_unit, atoms.get_forces(), 0, 1e-9, err_msg=name)
    assert_allclose(table[:, 8] * energy_unit, atoms.get_potential_energies(), 1e-12, err_msg=name)
    total = atoms.get_potential_energy()
    assert_allclose(energy * energy_unit, total, 1e-12, err_msg=name)
    stress = atoms.get_stress()
    assert_allclose(-np.array(pressure) * pressure_unit, stress, 1e-5, 1e-12, err_msg=name)
    summed = table[:, 9:].sum(axis=0)[[0, 1, 2, 5, 4, 3]] / atoms.get_volume()
    assert_allclose(summed * pressure_unit, stress, 1e-5, 1e-12, err_msg=name)
    return table


CASES = {
    "long": start("long") + MODEL + OBSERVERS,
    "moved": "velocity all create 9000 1\nfix 1 all npt temp 9000 9000 0.1 tri 0 0 1\nrun 40\n",
    "relaxed": "unfix 1\nfix 1 all box/relax iso 0 vmax 0.01\nminimize 0 0 3 9\nunfix 1\n",
    "edited": (
        "group few id 1:9\ndelete_atoms group few\nset atom 20*30 type 1\n"
        "create_atoms 2 random 2 1 NULL overlap 1.2 maxtry 999\n"
    ),
    "swapped": "fix 1 all atom/swap 1 3 1 90000 types 1 2\nrun 3\nunfix 1\nwrite_restart saved\n",
    "restarted": "clear\nread_restart saved\n" + MODEL + OBSERVERS,
    "tiny": start("tiny") + MODEL + OBSERVERS,
    "replicated": "replicate 2 2 1\n",
    "slab": (
        start("slab", "p p f")
        + "change_box all z final -9 60\ndisplace_atoms all move 0 0 -3\n"
        + MODEL
        + OBSERVERS
    ),
}


@pytest.mark.parametrize("n_ranks", [1, 2, 4])
def test_any_ranks_give_the_calculators_results(folder, n_ranks):
    script = "".join(commands + report(name) for name, commands in CASES.items())
    script += start("long", units="real") + MODEL + OBSERVERS + report("real")
    result = lammps(folder, script, n_ranks)
    assert result.returncode == 0, result.stdout[-999:] + result.stderr
    assert f"on {n_ranks} procs" in result.stdout
    for name in CASES:
        assert_is_the_calculators(folder, name)
    assert_is_the_calculators(folder, "real", units.kcal / units.mol, 101325 * units.Pascal)


PLAIN_LMP = os.environ.get("SAVENET_TEST_LMP")  # such as conda-forge's, with mpirun beside it
THROUGH_MLIAP = '''
python load input 1 SELF format p here """
def load(lmp):
    from schnetpack_savenet import load_into_lammps
    load_into_lammps(lmp, "model.safetensors", "float64")
"""
python load invoke
pair_style mliap unified EXISTS 0
pair_coeff * * O Cu Cu
'''


@pytest.mark.skipif(not PLAIN_LMP, reason="SAVENET_TEST_LMP names no lmp with Python and ML-IAP")
@pytest.mark.parametrize("n_ranks", [1, 2])
def test_a_plain_lmp_gives_the_same_through_mliap(folder, n_ranks):
    names = "long", "moved", "edited", "tiny", "slab"
    script = "".join(CASES[name] + report(name) for name in names)
    (folder / "in.lmp").write_text(script.replace(MODEL, THROUGH_MLIAP))
    home = Path(PLAIN_LMP).parents[1]
    # Its own modules of LAMMPS and MPI come first, and all else is from this environment.
    source = Path(schnetpack_savenet.__file__).parents[1]
    paths = [*home.glob("lib/python3.*/site-packages"), source, sysconfig.get_path("purelib")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    environment |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    command = [home / "bin/mpirun", "--oversubscribe", "-n", str(n_ranks), PLAIN_LMP]
    subprocess.run([*command, "-in", "in.lmp"], cwd=folder, env=environment, check=True)
    for name in names:
        assert_is_the_calculators(folder, name)

    (folder / "in.lmp").write_text(f"{start('long')}{THROUGH_MLIAP}mass * 16\nmass 1 63.5\nrun 0")
    swapped = subprocess.run(
        [*command, "-in", "in.lmp"], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert swapped.returncode and "is that of Cu" in swapped.stderr


def test_an_ordinary_script_means_what_it_says(folder):
    (folder / "other.in").write_text('print "skipped"\nlabel there\nprint "seen ${greeting}"\n')
    script = f"""
        units metal  # It costs $5.
        pair_style savenet &
            model.safetensors float64
        read_data tiny.data
        mass * 60
        fix hold all setforce 0 0 0
        pair_coeff * * O Cu Cu
        variable n loop 3
        label again
        if "$n == 1" then "print 'seen first'" elif "$n == 2" "next n" "jump SELF again" &
            else "print 'seen $n'"
        next n
        jump SELF again
        thermo_modify format float %.6f colname epair Mine norm yes
        run 0
        print "seen force $(fmax)"
        print "model $(pe:%.6f)"
        unfix hold
        write_data copy.data
        pair_style hybrid/overlay savenet model.safetensors float64 lj/cut 4
        pair_coeff * * savenet O Cu Cu
        pair_coeff * * lj/cut 0.1 2.3
        run 0
        print "both $(pe:%.9f)"
        pair_style lj/cut 4
        pair_coeff * * 0.1 2.3
        run 0
        print "alone $(pe:%.9f)"
        {start("copy")}
        jump other.in there
    """
    result = lammps(folder, script, 1, "-var", "greeting", "hello", "-log", "none")
    assert result.returncode == 0, result.stdout + result.stderr
    lines = [line.split() for line in result.stdout.splitlines() if line.strip()]
    seen = [" ".join(line[1:]) for line in lines if line[0] == "seen"]
    assert seen == ["first", "3", "force 0", "hello"] and ["skipped"] not in lines
    energies = {line[0]: float(line[1]) for line in lines if line[0] in ("model", "both", "alone")}
    assert 0 < abs(energies["alone"]) < 9
    assert energies["both"] == pytest.approx(energies["model"] + energies["alone"], abs=1e-5)
    header = next(number for number, line in enumerate(lines) if line[0] == "Step")
    row = dict(zip(lines[header], lines[header + 1], strict=True))
    assert row["Mine"] == f"{energies['model']:.6f}" and "Volume" not in row


@pytest.mark.parametrize(
    ("commands", "n_ranks", "cause"),
    [
        (MODEL + "create_atoms 1 single 9 3 3\ncreate_atoms 1 single 9 3 3.001", 2, "coincide"),
        (MODEL + "fix 1 all gcmc 1 1 1 1 1 300 0 0.1", 1, "cannot serve fix gcmc"),
        (MODEL + "write_restart saved\nclear\nread_restart saved", 1, "holds no model"),
        (MODEL.replace("O Cu Cu", "O Cu Au"), 1, "a type is Au, but the model was trained on"),
        (MODEL + 'if "1 == 1" then "print \'$(epair / 2)\'"', 1, "epair or evdwl in a formula"),
        (MODEL + "mass * 16\nmass 1 63.5", 1, "type 1 O, but its mass of 63.5 is that of Cu"),
        (MODEL + "no_such_command", 1, "Unknown command"),
    ],
)
def test_a_refusal_ends_all_ranks_and_names_its_cause(folder, commands, n_ranks, cause):
    result = lammps(folder, f"{start('long')}{commands}\nrun 5\nprint finished\n", n_ranks)
    assert result.returncode and cause in result.stderr, result.stdout + result.stderr
    assert "finished" not in result.stdout and "Traceback" not in result.stderr
    log = (folder / "log.lammps").read_text()
    assert "# pair_style savenet model.safetensors" in log and (cause in log or n_ranks > 1)


def test_ranks_follow_a_file_that_the_script_has_just_written(folder):
    (folder / "made.in").write_text("quit 3\n")
    (folder / "make.sh").write_text("sleep 1; echo 'print \"epair is $(pe)\"' > made.in\n")
    script = f"""
        variable e equal epair
        variable e delete
        {start("long")}{MODEL}
        run 0
        variable name string made.in
        shell sh make.sh
        include "${{name}}"
    """
    result = lammps(folder, script, 2)
    assert result.returncode == 0 and "epair is -" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("line", "is_refused"),
    [
        ('print "step $(step) epair $(pe)"', False),
        ('print "$(step) $(2 * (pe - abs(epair)))"', True),
        ("variable epair equal pe", False),
        ("variable e equal evdwl / atoms", True),
    ],
)
def test_the_pair_energy_is_found_only_in_formulas(line, is_refused):
    assert has_pair_energy_in_a_formula(line) == is_refused


def test_commands_are_split_as_lammps_does():
    text = 'print "a # b" # c\r\nvariable x &\n  index \'1 2\'\nprint """\nd\n""" screen no'
    assert [words_of(each) for each in commands_in(text) if each] == [
        ["print", "a # b"],
        ["variable", "x", "index", "1 2"],
        ["print", "\nd\n", "screen", "no"],
    ]
