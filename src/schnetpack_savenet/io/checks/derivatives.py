"""This checks that forces and stress are derivatives of the energy, in sign and in unit.

A potential is fitted to the forces of a few frames. Crude as it is, its energies and stresses rise
and fall with the true ones. If they go against the labels, or on another scale, one of the labels
is not what its name says.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ase import units

from ..labels import ENERGY, FORCES, STRESS, Label
from ..options import spelled
from .census import Census, ReadRow, Row, spread_out
from .potentials import COLUMNS, ROWS, fit, pair_basis, spring_energies

# A sample has at most so many frames and atoms. Only what the small one doubts gets the large one.
_SMALL_SAMPLE, _LARGE_SAMPLE = (40, 1000), (400, 12_000)
_MIN_FRAMES = 10  # even if they have more atoms
# These are the least correlation and Student's t with which a trend...
_HINT = 0.1, 0.5  # ...calls for the large sample,
_SUPPORT = 0.3, 2.5  # ...confirms a label,
_PROOF = 0.3, 5.0  # ...or stops the import.
_LARGEST_FRAME = 2000  # atoms
_MAX_SPECIES = 8
_MAX_FACTOR = 8.0  # on a slope. Honest ones are within 2.5, and the nearest unit is Hartree's 27.
_USUAL_FACTOR = 4.0  # A slope beyond it confirms nothing.
_STRESS_UNITS = {"GPa": units.GPa, "kbar": 1000 * units.bar, "bar": units.bar}
_MAX_STRESS, _MAX_STATED_STRESS = 5.0, 100.0  # eV/Å³; the first is 800 GPa


@dataclass(frozen=True)
class Verdict:
    """The check gives what is wrong, with the remedy, and the labels that it could not judge."""

    fault: str | None
    unjudged: list[str]


@dataclass(frozen=True)
class _Trend:
    """This is how labels follow a fitted potential's values, within each species."""

    slope: float = 1.0
    correlation: float = 0.0  # without its sign
    t: float = 0.0  # Student's
    witness: str = "forces"  # the label that they are held against

    @classmethod
    def of(cls, fitted: np.ndarray, labels: np.ndarray, nuisance: np.ndarray) -> "_Trend":
        """Fit a line over the frames, after setting aside what `nuisance`'s columns explain."""
        known = ~np.isnan((fitted + labels).reshape(len(labels), -1)[:, 0])
        nuisance = nuisance[known]
        freedom = len(nuisance) - (np.linalg.matrix_rank(nuisance) if len(nuisance) else 0) - 1
        if freedom < 3:
            return cls()
        x, y = (
            (each - nuisance @ np.linalg.lstsq(nuisance, each)[0]).ravel()
            for each in (fitted[known], labels[known])
        )
        if min(x @ x, y @ y) < 1e-14 or x @ y == 0:
            return cls()
        correlation = abs(x @ y) / np.sqrt((x @ x) * (y @ y))
        t = correlation * np.sqrt(freedom / max(1 - correlation**2, 1e-12))
        return cls(float(x @ y / (x @ x)), float(correlation), float(t))

    def reaches(self, strength: tuple[float, float]) -> bool:
        """Say whether the trend has at least this correlation and this t."""
        return self.correlation > strength[0] and self.t > strength[1]

    @property
    def has_wrong_scale(self) -> bool:
        return not 1 / _MAX_FACTOR < abs(self.slope) < _MAX_FACTOR

    @property
    def is_wrong(self) -> bool:
        return self.slope < 0 or self.has_wrong_scale


def check_derivatives(
    census: Census, rows: np.ndarray, read: ReadRow, stress_unit_is_stated: bool
) -> Verdict:
    """Judge the signs and units of the forces and the stress of `rows`."""
    candidates, trends = _comparable(census, rows), {}
    if len(candidates) >= _MIN_FRAMES:
        mean_atoms = census.sizes()[census.species_of[candidates]].mean()
        for n_frames, n_atoms in (_SMALL_SAMPLE, _LARGE_SAMPLE):
            sample = spread_out(
                candidates, np.clip(int(n_atoms / mean_atoms), _MIN_FRAMES, n_frames)
            )
            trends = _trends([read(index) for index in sample.tolist()], census.species_of[sample])
            if not any(trend.is_wrong and trend.reaches(_HINT) for trend in trends.values()):
                break

    unjudged = []
    for label, largest, describe in (
        (FORCES, census.largest_forces, _forces_fault),
        (STRESS, census.largest_stresses, _stress_fault),
    ):
        trend = trends.get(label, _Trend())
        if trend.is_wrong and trend.reaches(_PROOF):
            return Verdict(describe(trend), [])
        is_confirmed = trend.reaches(_SUPPORT) and 1 / _USUAL_FACTOR < trend.slope < _USUAL_FACTOR
        if (largest[rows] > 0).any() and not is_confirmed:
            unjudged.append(label.name)
    return Verdict(_huge_stress(census.largest_stresses[rows], stress_unit_is_stated), unjudged)


def _comparable(census: Census, rows: np.ndarray) -> np.ndarray:
    """Return the rows of the commonest species, since only those of one species are compared."""
    labels = census.energies[rows], census.largest_forces[rows], census.largest_stresses[rows]
    n_labels = np.count_nonzero(~np.isnan(labels), axis=0)
    rows, sizes = rows[n_labels >= 2], census.sizes()
    rows = rows[sizes[census.species_of[rows]] <= _LARGEST_FRAME]
    counts = np.bincount(census.species_of[rows], minlength=len(sizes))
    commonest = np.argsort(-counts, kind="stable")[:_MAX_SPECIES]
    return np.asarray(rows[np.isin(census.species_of[rows], commonest[counts[commonest] > 1])])


def _trends(frames: Sequence[Row], species: np.ndarray) -> dict[Label, _Trend]:
    """Return the trend that each derivative is judged by, from the potential that sees it best."""
    fitted, molecules = spring_energies(frames, species)
    by_springs = _Trend.of(fitted, _stacked(frames, ENERGY), _indicators(molecules))
    if by_springs.reaches(_PROOF) and not any(row.atoms.pbc.any() for row in frames):
        return {FORCES: by_springs}
    trends = _pair_trends(frames, species)
    trends[FORCES] = max(trends.get(FORCES, _Trend()), by_springs, key=lambda trend: trend.t)
    return trends


def _pair_trends(frames: Sequence[Row], species: np.ndarray) -> dict[Label, _Trend]:
    """Return the trends of the energy and the stress against a pair potential."""
    sizes = np.array([len(row.atoms) for row in frames])
    energies, stresses = (
        _stacked(frames, ENERGY) / sizes,
        _stacked(frames, STRESS)[:, ROWS, COLUMNS],
    )
    by_energy, by_force, by_virial = pair_basis(frames)
    by_energy = by_energy / sizes[:, None]
    volumes = np.array([row.atoms.cell.volume or 1.0 for row in frames])
    by_stress, groups = by_virial / volumes[:, None, None], _indicators(species)

    if (weights := fit(by_force, _stacked(frames, FORCES))) is None:
        # Perfect crystals have no forces, but their stress can be held against their energy.
        if (weights := fit(by_stress, stresses)) is None:
            return {}
        trend = _Trend.of(by_energy @ weights, energies, groups)
        return {STRESS: _Trend(1 / trend.slope, trend.correlation, trend.t, "energies")}

    # Forces say little of how a crystal's energy depends on its volume.
    is_crystal = np.array([row.atoms.pbc.all() for row in frames])
    logs = np.where(is_crystal, np.log(volumes / sizes), 0)[:, None]
    return {
        FORCES: _Trend.of(by_energy @ weights, energies, np.hstack([groups, logs, logs**2])),
        STRESS: _Trend.of(by_stress @ weights, stresses, groups),
    }


def _stacked(frames: Sequence[Row], label: Label) -> np.ndarray:
    """Join the frames' values of a label, with NaN for those that lack it."""
    values = [row.labels.get(label.name, label.missing(len(row.atoms))) for row in frames]
    return np.concatenate(values)


def _indicators(groups: np.ndarray) -> np.ndarray:
    """Return a column for each group, which is 1 for its frames and 0 for the others."""
    return np.asarray(groups[:, None] == np.unique(groups), float)


def _forces_fault(trend: _Trend) -> str:
    if trend.slope < 0:
        return (
            "its forces and energies disagree in sign; if the forces are really gradients, give "
            + spelled("forces_sign", -1)
        )
    return (
        f"its energies change {trend.slope:.3g} times as much as its forces imply; give their "
        f"units with {spelled('energy_unit')} and {spelled('forces_unit')}"
    )


def _stress_fault(trend: _Trend) -> str:
    sign = spelled("stress_sign", -1)
    if not trend.has_wrong_scale:
        return (
            f"its stress and {trend.witness} disagree in sign; if compression is positive, as VASP "
            f"prints it, give {sign}"
        )
    size = abs(trend.slope)
    unit = min(_STRESS_UNITS, key=lambda name: abs(np.log(size * _STRESS_UNITS[name])))
    remedy = f"give its unit, perhaps {unit if size > 1 else 'Ha/Bohr^3'}, with "
    remedy += spelled("stress_unit")
    if trend.slope < 0:
        remedy += f", and its sign with {sign}"
    return f"its stress is about {trend.slope:.3g} times what its {trend.witness} imply; {remedy}"


def _huge_stress(largest: np.ndarray, unit_is_stated: bool) -> str | None:
    """Say that the stress is too large for any matter, with the remedy, if it is."""
    if np.isnan(largest).all():
        return None
    typical = float(np.nanmedian(largest))
    if typical <= (_MAX_STATED_STRESS if unit_is_stated else _MAX_STRESS):
        return None
    return (
        f"its stress is typically {typical:.3g} eV/Å³, or {typical / units.GPa:.3g} GPa; "
        f"give its real unit, such as kbar or bar, with {spelled('stress_unit')}, and if "
        f"compression is positive add {spelled('stress_sign', -1)}"
    )
