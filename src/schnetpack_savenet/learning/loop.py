"""The loop simulates, selects, labels and trains. All its state is in its folder."""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, field
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from fasteners import InterProcessLock

from ..evaluation.plots import plot_rounds
from ..files import atomic_write, digest
from ..inference import model_file
from ..inference.loading import load_model
from ..inference.model_file import FILE_NAME, locate
from ..interfaces.calculator import SaVeNetCalculator
from ..io.bonds import geometry_fault
from ..io.electronic import MOMENTS, state_of
from ..io.options import Options
from ..io.samples import samples
from ..sampling.calculators import Labeller
from ..sampling.ledger import Ledger
from .exploration import Conditions, in_turns, rattled, simulate, walkers_from
from .fitting import fit
from .selection import Novelty

_MIN_LABELS = 8  # in a round
_GROWTH = 0.35  # A round adds this share of the labels so far.
# A round trains for some steps for each label, and some more: most where a teacher has its share.
_STEPS_PER_LABEL = 10
_MORE_STEPS = {"with a teacher": 6800, "from nothing": 800, "from a parent": 600}
# Past this expected force error in eV/Å, a trajectory has left what the model can be trusted with.
_MAX_EXPECTED_ERROR = 1.0

type Source = str | os.PathLike[str]


@dataclass
class Round:
    """This is the record of one round. Errors are RMSEs of the forces, in eV/Å."""

    n_paid: int  # labels, with those that failed
    n_failed: int
    n_lost_walkers: int | None  # those that had to start anew, or None if none ran
    error: float | None = None  # on the new labels, before training on them
    expected_error: float | None = None  # the same, from their novelty and the round before
    error_per_novelty: float | None = None  # This calibrates the next round.


@dataclass
class Loop:
    """This is one job of `learn`, whose docstring explains the fields."""

    starts: list[Atoms]
    labeller: Labeller
    conditions: Conditions
    folder: Path
    max_labels: int
    tolerance: float  # eV/Å
    own_labels: list[Path]
    own_model: str | None
    executor: Executor | None
    settings: Sequence[str]
    seed: int
    say: Callable[[str], None]
    rounds: list[Round] = field(default_factory=list)

    def run(self) -> None:
        self._claim()
        model = self.own_model
        if self.own_labels and model is None:
            model = self._train(self.folder / "round-00", None)
        for number in count(1):
            folder = self.folder / f"round-{number:02}"
            is_begun = (folder / "chosen.xyz").exists()
            if not is_begun and (reason := self._why_over()):
                break
            if not is_begun:
                self._choose(folder, model, np.random.default_rng([self.seed, number]))
            self.rounds.append(self._label(folder, model))
            self._report(number)
            model = self._train(folder, model)
        self.say(f"It ends since {reason}. The model is {self.folder}.")

    def _claim(self) -> None:
        """Refuse a folder that holds something else, or the labels of another job."""
        starts = [[x.numbers.tolist(), x.positions.tolist(), x.cell.tolist()] for x in self.starts]
        states = [{key: float(value) for key, value in x.info.items()} for x in self.starts]
        conditions = self.conditions
        job = {
            "calculator": self.labeller.name,
            "starting structures": hashlib.sha256(repr((starts, states)).encode()).hexdigest(),
            "conditions": [conditions.temperature, conditions.pressure],
            "labels": [digest(path) for path in self.own_labels],
            "model": self.own_model and digest(self.own_model),
        }
        record = self.folder / "job.json"
        if record.exists():
            for name, value in json.loads(record.read_text("utf-8")).items():
                if job[name] != value:
                    raise ValueError(
                        f"{self.folder} was begun with other {name}; use another folder, and bring "
                        "along what still holds with --labels and --model"
                    )
        elif any(path.name != ".lock" for path in self.folder.iterdir()):
            raise FileExistsError(f"{self.folder} holds other files; choose another folder")
        with atomic_write(record) as draft:
            draft.write_text(json.dumps(job, indent=2), "utf-8")

    def _why_over(self) -> str | None:
        error = self.rounds[-1].error if self.rounds else None
        if error is not None and error < self.tolerance and self.rounds[-1].n_lost_walkers == 0:
            return f"the error on fresh labels is under {1000 * self.tolerance:g} meV/Å"
        if self._n_paid >= self.max_labels:
            return f"its {self.max_labels} labels are spent; a greater --max-labels goes on"
        return None

    @property
    def _n_paid(self) -> int:
        return sum(each.n_paid for each in self.rounds)

    def _label_files(self, last: Path) -> list[Path]:
        """Return the user's files, and those of the rounds up to and with the one in `last`."""
        rounds = sorted(self.folder.glob("round-*/labels.xyz"))
        return [*self.own_labels, *(path for path in rounds if path.parent <= last)]

    def _choose(self, folder: Path, model: str | None, rng: np.random.Generator) -> None:
        """Write the frames that this round will label."""
        n_frames = max(_MIN_LABELS, math.ceil(_GROWTH * self._n_paid))
        if model is None:  # The first model must see every composition.
            n_frames = max(n_frames, len({each.get_chemical_formula() for each in self.starts}))
        n_frames = min(n_frames, self.max_labels - self._n_paid)
        chosen, notes = self._explore(folder, model, n_frames, rng) if model else ([], {})
        for start in islice(cycle(in_turns(self.starts, rng)), n_frames - len(chosen)):
            chosen.append(rattled(start, self.conditions, rng))
        with atomic_write(folder / "exploration.json") as draft:
            draft.write_text(json.dumps(notes))
        _write(folder / "chosen.xyz", chosen)

    def _explore(
        self, folder: Path, model: str, n_frames: int, rng: np.random.Generator
    ) -> tuple[list[Atoms], dict[str, Any]]:
        """Let the walkers go on from the round before, and return their most novel frames.

        With them come their `novelties`, and `n_lost_walkers`.
        """
        homes, earlier = walkers_from(self.starts), sorted(self.folder.glob("round-*/walkers.xyz"))
        walkers = _read(earlier[-1]) if earlier else homes
        calculator = SaVeNetCalculator(model, extrapolate=True)
        # A model that cannot serve the starts at all must say so, and not pass for a lost walker.
        calculator.predictor.predict(self.starts, ["forces"])
        trajectories = simulate(calculator, walkers, self.conditions, rng)
        pool = [atoms for frames, _ in trajectories for atoms in frames]
        if not pool:
            _write(folder / "walkers.xyz", homes)
            return [], {"n_lost_walkers": len(homes)}

        known = [atoms for path in self._label_files(folder) for atoms in _read(path)]
        novelty = Novelty(calculator.predictor, pool, known)
        scores, ends, allowed, n_lost = novelty.scores(), [], [], 0
        expected = iter(scores * (self._error_per_novelty or 0))
        for (frames, is_finished), home in zip(trajectories, homes, strict=True):
            # Of the frames that cannot be trusted, only the first is worth a label.
            is_trusted = True
            for _ in frames:
                allowed.append(is_trusted)
                is_trusted &= bool(next(expected) <= _MAX_EXPECTED_ERROR)
            is_lost = not (is_finished and is_trusted)
            ends.append(home if is_lost else frames[-1])
            n_lost += is_lost
        _write(folder / "walkers.xyz", ends)
        places = novelty.choose(n_frames, np.array(allowed))
        novelties = scores[places].tolist() if known else []
        return [pool[place] for place in places], {"novelties": novelties, "n_lost_walkers": n_lost}

    @property
    def _error_per_novelty(self) -> float | None:
        return self.rounds[-1].error_per_novelty if self.rounds else None

    def _label(self, folder: Path, model: str | None) -> Round:
        """Label the chosen frames, and measure on them the model that chose them."""
        chosen, ledger = _read(folder / "chosen.xyz"), Ledger(folder / "labels")
        if (folder / "labels.xyz").exists():
            labelled = ledger.labelled()
        else:
            ledger.label(chosen, self.labeller, self.executor)
            if not (labelled := ledger.labelled()):
                failures = ledger.failures()
                cause = failures[0].read_text("utf-8").strip()
                for path in failures:  # They are tried again, once the cause is mended.
                    path.replace(path.with_suffix(".all-failed"))
                raise ValueError(
                    f"all {len(chosen)} labels of {folder} failed, the first with {cause}"
                )
            _write(folder / "labels.xyz", list(labelled.values()))
        notes = json.loads((folder / "exploration.json").read_text())
        record = Round(len(chosen), len(chosen) - len(labelled), notes.get("n_lost_walkers"))
        if model is None:
            return record

        results = load_model(model, extrapolate=True).predict(labelled.values(), ["forces"])
        pairs = zip(labelled.values(), results, strict=True)
        misses = [result["forces"] - atoms.calc.results["forces"] for atoms, result in pairs]
        record.error = _rms(np.concatenate(misses))
        if novelties := [x for n, x in enumerate(notes.get("novelties", [])) if n in labelled]:
            novelty = _rms(np.array(novelties))
            record.error_per_novelty = record.error / novelty
            if self._error_per_novelty is not None:
                record.expected_error = self._error_per_novelty * novelty
        return record

    def _report(self, number: int) -> None:
        latest = self.rounds[-1]
        line = f"round {number}: {self._n_paid} labels in all"
        if latest.n_failed:
            line += f"; {latest.n_failed} of the {latest.n_paid} new ones failed"
        if latest.n_lost_walkers:
            line += f"; {latest.n_lost_walkers} simulations went astray"
        if latest.error is not None:
            line += f"; force RMSE on the new ones {1000 * latest.error:.1f} meV/Å"
        if latest.expected_error is not None:
            line += f", expected {1000 * latest.expected_error:.1f}"
        self.say(line)
        with atomic_write(self.folder / "rounds.json") as draft:
            draft.write_text(json.dumps([asdict(each) for each in self.rounds], indent=2) + "\n")
        totals = np.cumsum([each.n_paid for each in self.rounds])
        errors = [[each.error, each.expected_error] for each in self.rounds]
        plot_rounds(totals, np.array(errors, float), self.tolerance, self.folder / "learning.png")

    def _train(self, folder: Path, parent: str | None) -> str:
        """Train on all labels so far, and make the result the folder's model."""
        folder.mkdir(exist_ok=True)
        files = self._label_files(folder)
        n_labels = sum(len(_read(path)) for path in files)
        kind = "from nothing" if any(each.pbc.any() for each in self.starts) else "with a teacher"
        n_steps = _STEPS_PER_LABEL * n_labels + _MORE_STEPS["from a parent" if parent else kind]
        settings = []
        if parent is not None:
            description = model_file.read(parent).description
            settings.append(f"globals.cutoff={description.cutoff}")
            if self.own_model is None and not self._was_taught():
                settings.append("task.stages.tuning_factor=0.6")  # It has nothing to forget.
        model = fit(
            folder, files, parent, [f"trainer.max_steps={n_steps}", *settings, *self.settings]
        )
        with atomic_write(self.folder / FILE_NAME) as draft:
            shutil.copyfile(model, draft)
        return str(model)

    def _was_taught(self) -> bool:
        first = min(self.folder.glob(f"round-*/run/{FILE_NAME}"))
        return bool(model_file.read(first).description.record.get("teacher"))


def learn(
    starts: Source | Sequence[Source],
    calculator: str,
    temperature: float,
    output: Source = "learned",
    max_labels: int = 300,
    tolerance: float = 20.0,
    pressure: float | None = None,
    labels: Sequence[Source] = (),
    model: Source | None = None,
    executor: Executor | None = None,
    settings: Sequence[str] = (),
    seed: int = 0,
    say: Callable[[str], None] = print,
) -> list[Round]:
    """Learn a force field from a few structures, and return the record of each round.

    Calling it again continues the job in `output`, and pays for no label twice.

    Args:
        starts: files whose frames the simulations start from, with their charge and spin.
        calculator: "xtb", or `module:callable`, which returns an ASE calculator for the labels.
        temperature: in K.
        output: the job's folder, which serves as a model.
        max_labels: how many labels may be computed, those that fail included.
        tolerance: it ends when the force RMSE on fresh labels is under this, in meV/Å.
        pressure: in GPa, for periodic structures; by default their cells stay as they are.
        labels: files with labels that you have already, by the same method.
        model: a model to start from.
        executor: this runs a round's labels side by side.
        settings: overrides for `spktrain`, such as "trainer.max_steps=500".
        seed: of the simulations.
        say: this gets a line for each round.
    """
    if not (0 < temperature < math.inf and max_labels >= 1 and tolerance >= 0):
        raise ValueError(
            f"the temperature is {temperature:g}, the number of labels {max_labels} and the "
            f"tolerance {tolerance:g}; only the last may be 0, and none less"
        )
    if wrong := [each for each in settings if "=" not in each]:
        raise ValueError(f"the setting {wrong[0]!r} is not of the form KEY=VALUE")
    paths = [starts] if isinstance(starts, str | os.PathLike) else starts
    frames = [atoms for path in paths for atoms in _read(Path(path))]
    if any(len(each) < 2 for each in frames):
        raise ValueError("a start has one atom, on which no force acts; repeat its cell")
    if pressure is not None and not any(each.pbc.all() for each in frames):
        raise ValueError("a pressure needs a structure that is periodic in all directions")
    if pressure is not None and any(each.constraints for each in frames if each.pbc.all()):
        raise ValueError("a pressure cannot go with fixed atoms")
    labeller = Labeller(calculator, str(Path.cwd()))
    labeller.require()
    own_model = None if model is None else str(locate(model).absolute())

    folder = Path(output)
    folder.mkdir(parents=True, exist_ok=True)
    if not (lock := InterProcessLock(folder / ".lock")).acquire(blocking=False):
        raise ValueError(f"another process is running in {folder}")
    try:
        loop = Loop(
            starts=frames,
            labeller=labeller,
            conditions=Conditions(temperature, pressure),
            folder=folder,
            max_labels=max_labels,
            tolerance=tolerance / 1000,
            own_labels=[Path(each) for each in labels],
            own_model=own_model,
            executor=executor,
            settings=settings,
            seed=seed,
            say=say,
        )
        loop.run()
    finally:
        lock.release()
    return loop.rounds


def _read(path: Path) -> list[Atoms]:
    """Return a file's structures, with their charge, spin, magnetic moments and constraints."""
    frames = []
    for sample in samples(path, Options()):
        source = sample.structure
        if fault := sample.fault or geometry_fault(source):
            raise ValueError(f"{sample.origin}: {fault}")
        atoms = Atoms(source.numbers, source.positions, cell=source.cell, pbc=source.pbc)
        atoms.info, atoms.constraints = state_of(source).as_info(), sample.atoms.constraints
        atoms.set_initial_magnetic_moments(sample.atoms.arrays.get(MOMENTS))
        frames.append(atoms)
    return frames


def _write(path: Path, frames: Sequence[Atoms]) -> None:
    with atomic_write(path) as draft:
        ase.io.write(draft, frames, "extxyz")


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
