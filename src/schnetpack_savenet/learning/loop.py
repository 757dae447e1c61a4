"""The loop simulates, selects, labels and trains. All its state is in its folder."""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from fasteners import InterProcessLock

from ..evaluation.plots import plot_rounds
from ..files import atomic_write, digest
from ..inference.loading import load_model
from ..inference.model_file import FILE_NAME, locate
from ..interfaces.calculator import SaVeNetCalculator
from ..io.options import Options
from ..io.samples import samples
from ..sampling.calculators import Labeller
from ..sampling.ledger import Ledger
from .exploration import Conditions, explore, rattled, walkers_from
from .fitting import fit
from .selection import Novelty

_FIRST_LABELS, _GROWTH = 8, 0.35  # A round adds this share of the labels, and at least so many.
_FIRST_STEPS, _TAUGHT_STEPS, _LATER_STEPS, _STEPS_PER_LABEL = 800, 6000, 600, 10
# Past this expected force error in eV/Å, a trajectory has left what the model can be trusted with.
_MAX_EXPECTED_ERROR = 1.0

type Source = str | os.PathLike[str]


@dataclass
class Round:
    """This is the record of one round. Errors are RMSEs of the forces, in eV/Å."""

    n_paid: int  # labels, with those that failed
    n_failed: int
    error: float | None  # on the new labels, before training on them
    expected_error: float | None  # the same, as their novelty and the round before foretold it
    error_per_novelty: float | None  # This calibrates the next round.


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
        job = {
            "calculator": self.labeller.name,
            "starting structures": hashlib.sha256(repr((starts, states)).encode()).hexdigest(),
            "labels": [digest(path) for path in self.own_labels],
            "model": self.own_model and digest(self.own_model),
        }
        record = self.folder / "job.json"
        if record.exists():
            for name, value in json.loads(record.read_text("utf-8")).items():
                if job[name] != value:
                    raise ValueError(f"{self.folder} was begun with other {name}; use another")
        elif any(path.name != ".lock" for path in self.folder.iterdir()):
            raise FileExistsError(f"{self.folder} holds other files; choose another folder")
        with atomic_write(record) as draft:
            draft.write_text(json.dumps(job, indent=2), "utf-8")

    def _why_over(self) -> str | None:
        error = self.rounds[-1].error if self.rounds else None
        if error is not None and error < self.tolerance:
            return f"the error on fresh labels is under {1000 * self.tolerance:g} meV/Å"
        if self._n_paid >= self.max_labels:
            return f"its {self.max_labels} labels are spent; a greater --max-labels goes on"
        return None

    @property
    def _n_paid(self) -> int:
        return sum(each.n_paid for each in self.rounds)

    def _label_files(self, before: Path) -> list[Path]:
        """Return the user's files, and those of the rounds up to the one in that folder."""
        rounds = sorted(self.folder.glob("round-*/labels.xyz"))
        return [*self.own_labels, *(path for path in rounds if path.parent <= before)]

    def _choose(self, folder: Path, model: str | None, rng: np.random.Generator) -> None:
        """Write the frames that this round will label."""
        n_frames = max(_FIRST_LABELS, len(self.starts), math.ceil(_GROWTH * self._n_paid))
        n_frames = min(n_frames, self.max_labels - self._n_paid)
        chosen = self._explore(folder, model, n_frames, rng) if model else []
        if not self.rounds and model is None:
            chosen = [each.copy() for each in self.starts[:n_frames]]
        while len(chosen) < n_frames:
            chosen.append(
                rattled(self.starts[len(chosen) % len(self.starts)], self.conditions, rng)
            )
        _write(folder / "chosen.xyz", chosen)

    def _explore(
        self, folder: Path, model: str, n_frames: int, rng: np.random.Generator
    ) -> list[Atoms]:
        """Let the walkers go on from the round before, and return their most novel frames."""
        homes, earlier = walkers_from(self.starts), sorted(self.folder.glob("round-*/walkers.xyz"))
        walkers = _read(earlier[-1]) if earlier else homes
        calculator = SaVeNetCalculator(model, extrapolate=True)
        calculator.predictor.predict(
            self.starts, ["forces"]
        )  # This names what it cannot do at all.
        trajectories = explore(calculator, walkers, self.conditions, rng)
        pool = [atoms for frames, _ in trajectories for atoms in frames]
        if not pool:
            _write(folder / "walkers.xyz", homes)
            return []

        known = [atoms for path in self._label_files(folder) for atoms in _read(path)]
        novelty = Novelty(calculator.predictor, pool, known)
        scores, slope = novelty.scores(), self.rounds[-1].error_per_novelty if self.rounds else None
        ends, allowed = [], []
        own_scores = np.split(scores, np.cumsum([len(frames) for frames, _ in trajectories]))
        for (frames, is_whole), own, home in zip(trajectories, own_scores, homes, strict=False):
            # Only the first frame that cannot be trusted is worth a label. The walker starts anew.
            n_wild = np.cumsum(own * (slope or 0) > _MAX_EXPECTED_ERROR)
            allowed += [True, *(n_wild == 0)][: len(frames)]
            ends.append(frames[-1] if is_whole and not n_wild.any() else home)
        _write(folder / "walkers.xyz", ends)
        places = novelty.choose(n_frames, np.array(allowed))
        for place in places:
            pool[place].info["novelty"] = scores[place] if known else math.nan
        return [pool[place] for place in places]

    def _label(self, folder: Path, model: str | None) -> Round:
        """Label the chosen frames, and measure on them the model that chose them."""
        chosen, ledger = _read(folder / "chosen.xyz", whole=True), Ledger(folder / "labels")
        novelties = np.array([each.info.pop("novelty", math.nan) for each in chosen])
        ledger.label(chosen, self.labeller, self.executor)
        labelled, failures = ledger.labelled(), ledger.failures()
        if not labelled:
            cause = failures[0].read_text("utf-8").strip()
            for path in failures:  # They are kept, but are tried again once the cause is mended.
                path.replace(path.with_suffix(".all-failed"))
            raise ValueError(f"all {len(chosen)} labels of {folder} failed, the first with {cause}")
        if not (folder / "labels.xyz").exists():
            _write(folder / "labels.xyz", list(labelled.values()))
        if model is None:
            return Round(len(chosen), len(failures), None, None, None)

        results = load_model(model, extrapolate=True).predict(labelled.values(), ["forces"])
        pairs = zip(labelled.values(), results, strict=True)
        misses = [result["forces"] - atoms.calc.results["forces"] for atoms, result in pairs]
        error, novelty = _rms(np.concatenate(misses)), _rms(novelties[list(labelled)])
        if not novelty > 0:
            return Round(len(chosen), len(failures), error, None, None)
        slope = self.rounds[-1].error_per_novelty if self.rounds else None
        return Round(len(chosen), len(failures), error, slope and slope * novelty, error / novelty)

    def _report(self, number: int) -> None:
        latest = self.rounds[-1]
        line = f"round {number}: {self._n_paid} labels in all"
        if latest.n_failed:
            line += f"; {latest.n_failed} of the {latest.n_paid} new ones failed"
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
        n_steps = (_LATER_STEPS if parent else _FIRST_STEPS) + _STEPS_PER_LABEL * n_labels
        settings = []
        if parent is None and not any(each.pbc.any() for each in self.starts):
            n_steps += _TAUGHT_STEPS
        elif parent is not None:
            description = load_model(parent, "cpu").description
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
        return bool(load_model(first, "cpu").description.record.get("teacher"))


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
        raise ValueError("the temperature and the number of labels must be above 0")
    if wrong := [each for each in settings if "=" not in each]:
        raise ValueError(f"the setting {wrong[0]!r} is not of the form KEY=VALUE")
    paths = [starts] if isinstance(starts, str | os.PathLike) else starts
    frames = [atoms for path in paths for atoms in _read(Path(path))]
    if pressure is not None and not any(each.pbc.all() for each in frames):
        raise ValueError("a pressure needs a structure that is periodic in all directions")
    if pressure is not None and any(each.constraints for each in frames if each.pbc.all()):
        raise ValueError("a pressure cannot go with fixed atoms")
    labeller = Labeller(calculator, str(Path.cwd()))
    labeller.require()
    own_model = model and str(locate(model).absolute())

    folder = Path(output)
    folder.mkdir(parents=True, exist_ok=True)
    if not (lock := InterProcessLock(folder / ".lock")).acquire(blocking=False):
        raise ValueError(f"another process is running in {folder}")
    try:
        loop = Loop(
            *(frames, labeller, Conditions(temperature, pressure), folder),
            *(max_labels, tolerance / 1000, [Path(each) for each in labels], own_model),
            *(executor, settings, seed, say),
        )
        loop.run()
    finally:
        lock.release()
    return loop.rounds


def _read(path: Path, whole: bool = False) -> list[Atoms]:
    """Return a file's structures, with their charge, spin and constraints."""
    frames = []
    for sample in samples(path, Options()):
        if sample.fault:
            raise ValueError(f"{sample.origin}: {sample.fault}")
        frames.append(sample.structure)
        frames[-1].constraints = sample.atoms.constraints
        if (moments := sample.atoms.arrays.get("initial_magmoms")) is not None:
            frames[-1].set_initial_magnetic_moments(moments)
        if whole and "novelty" in sample.atoms.info:
            frames[-1].info["novelty"] = float(sample.atoms.info["novelty"])
    return frames


def _write(path: Path, frames: Sequence[Atoms]) -> None:
    with atomic_write(path) as draft:
        ase.io.write(draft, frames, "extxyz")


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
