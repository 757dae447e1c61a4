"""Compare `savenet learn` with training on frames taken evenly from the calculator's own dynamics.

Every model is tested on an independent trajectory of the calculator. The baselines have the same
recipe, teacher included, and as many steps as all the rounds of `learn` together. Finished parts
are kept in the output folder, so a repeated command goes on. The molecule needs PySCF.
"""

from pathlib import Path

import ase.io
import numpy as np
import torch
from ase import units
from ase.build import bulk, molecule
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.langevin import Langevin

from schnetpack_savenet import learn, load_model
from schnetpack_savenet.learning.fitting import fit
from schnetpack_savenet.sampling.dynamics import start_moving

from .lib.machine import seconds_of
from .lib.tables import header, row

KELVIN, N_TESTS, N_TO_WARM = 600, 100, 60


class DFT(Calculator):
    """This is PBE/6-31G by PySCF, with density fitting."""

    implemented_properties = ("energy", "forces")
    density = None

    def calculate(self, atoms, *arguments):
        from pyscf import dft, gto

        super().calculate(atoms, *arguments)
        structure = list(zip(atoms.symbols, atoms.positions, strict=True))
        method = dft.RKS(gto.M(atom=structure, basis="6-31g", verbose=0), "pbe").density_fit()
        method.grids.level, method.conv_tol = 2, 1e-8
        energy = method.kernel(self.density) * units.Hartree
        self.density = method.make_rdm1()
        forces = -method.nuc_grad_method().kernel() * units.Hartree / units.Bohr
        self.results = {"energy": energy, "forces": forces}


# Each has its start, its calculator, and the steps of the training trajectory and of the test's.
SYSTEMS = {
    "copper": (bulk("Cu", cubic=True).repeat(2)[1:], EMT, 5000, 5000),
    "acetone": (molecule("CH3COCH3"), DFT, 600, 300),
}


def trajectory(path, start, calculator, n_steps, seed):
    """Return the frames of the calculator's dynamics, whose equal masses allow long steps."""
    if not path.exists():
        atoms, rng, frames = start.copy(), np.random.default_rng(seed), []
        atoms.calc = calculator()
        start_moving(atoms, 2 * KELVIN, rng)  # Half of that goes into the potential energy.
        bath = {"temperature_K": KELVIN, "friction": 0.01 / units.fs, "fixcm": False}
        dynamics = Langevin(atoms, 2 * units.fs, rng=rng, **bath)
        for _ in range(N_TO_WARM + n_steps):
            dynamics.step()
            frames.append(frame := start.copy())
            frame.positions = atoms.positions
            frame.calc = SinglePointCalculator(frame, **atoms.calc.results)
        ase.io.write(path, frames[N_TO_WARM:])
    return ase.io.read(path, ":")


def evenly(frames, count):
    return [frames[round(each)] for each in np.linspace(0, len(frames) - 1, count)]


def errors(model, frames):
    """Return the RMSE of the forces, and the 99th percentile of an atom's error, in meV/Å."""
    results = load_model(model).predict(frames, ["forces"])
    misses = [each["forces"] - x.get_forces() for each, x in zip(results, frames, strict=True)]
    misses = 1000 * np.concatenate(misses)
    tail = np.percentile(np.linalg.norm(misses, axis=1), 99)
    return f"{np.sqrt(np.mean(misses**2)):.1f}", f"{tail:.1f}"


def add_arguments(parser):
    parser.add_argument("system", choices=SYSTEMS)
    parser.add_argument("--labels", type=int, default=50, help="those of learn")
    parser.add_argument("--factors", type=int, nargs="+", default=[2], help="for the baselines")
    parser.add_argument("--output", type=Path, default="runs/learning")


def main(options):
    start, calculator, n_own, n_test = SYSTEMS[options.system]
    folder = options.output.absolute() / options.system
    folder.mkdir(parents=True, exist_ok=True)
    own = trajectory(folder / "own.xyz", start, calculator, n_own, seed=1)
    tests = evenly(trajectory(folder / "test.xyz", start, calculator, n_test, seed=2), N_TESTS)

    ase.io.write(folder / "start.xyz", start)
    job = folder / "start.xyz", f"{calculator.__module__}:{calculator.__name__}", KELVIN
    learned = folder / "learned"
    seconds = seconds_of(lambda: learn(*job, learned, options.labels, tolerance=0))
    rows = [row("`learn`", options.labels, *errors(learned, tests))]
    checkpoints = learned.glob("round-*/run/checkpoints/last.ckpt")
    n_steps = sum(torch.load(each)["global_step"] for each in checkpoints)
    for count in (factor * options.labels for factor in options.factors):
        (baseline := folder / f"evenly-{count}").mkdir(exist_ok=True)
        ase.io.write(baseline / "labels.xyz", evenly(own, count))
        model = fit(baseline, [baseline / "labels.xyz"], None, [f"trainer.max_steps={n_steps}"])
        rows.append(row("taken evenly", count, *errors(model, tests)))
    print(f"`learn` took {seconds:.0f} s with its labels, and {n_steps:,} steps of training.\n")
    print(header("frames", "labels", "RMSE", "99th percentile"), *rows, sep="\n")
