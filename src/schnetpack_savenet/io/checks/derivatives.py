"""This checks that forces and stress are derivatives of the energy, in sign and in unit.

A pair potential is fitted to the forces of a few frames. Crude as it is, its energies and stresses
rise and fall with the true ones. If they go against the labels, or on another scale, one of the
labels is not what its name says.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ase import units

from ..labels import ENERGY, FORCES, STRESS
from ..options import spelled
from .census import Census, ReadRow, Row, spread_out
from .geometry import CUTOFF, Pairs


@dataclass(frozen=True)
class _Look:
    """A look at the data has a size, and a trend counts in it from these strengths on."""

    n_frames: int  # at most
    n_atoms: int  # at most, unless that leaves fewer than `_MIN_FRAMES` frames
    min_correlation: float
    min_t: float  # Student's


# Clean data gets only the first look. What that doubts, the second must confirm.
_LOOKS = _Look(40, 1000, 0.1, 0.5), _Look(400, 12_000, 0.3, 5.0)
_MIN_FRAMES = 10
_LARGEST_FRAME = 2000  # atoms
_MAX_SPECIES = 8
_N_KINDS = 8  # The commonest pairs of elements get a potential each, and the others share one.
_CENTERS = np.linspace(np.log(0.7), np.log(3.0), 10)  # of the basis, in the log of the stretch
_MAX_FACTOR = 8.0  # on a slope. Honest ones are within 2.5, and the nearest unit is Hartree's 27.
_STRESS_UNITS = {"GPa": units.GPa, "kbar": 1000 * units.bar, "bar": units.bar}
_MAX_STRESS, _MAX_STATED_STRESS = 5.0, 100.0  # eV/Å³; the first is 800 GPa
_ROWS, _COLUMNS = np.triu_indices(3)


def derivative_fault(
    census: Census, rows: np.ndarray, read: ReadRow, stress_unit_is_stated: bool
) -> str | None:
    """Say what is wrong with the labels of `rows`, with the remedy, if anything is."""
    candidates, fault = _comparable(census, rows), None
    if len(candidates) >= _MIN_FRAMES:
        mean_atoms = census.sizes()[census.species_of[candidates]].mean()
        for look in _LOOKS:
            count = np.clip(int(look.n_atoms / mean_atoms), _MIN_FRAMES, look.n_frames)
            sample = spread_out(candidates, count)
            frames = [read(index) for index in sample.tolist()]
            if (fault := _disagreement(frames, census.species_of[sample], look)) is None:
                break
    stresses = census.largest_stresses[rows]
    if fault is None and not np.isnan(stresses).all():
        typical = float(np.nanmedian(stresses))
        if typical > (_MAX_STATED_STRESS if stress_unit_is_stated else _MAX_STRESS):
            return (
                f"its stress is typically {typical:.3g} eV/Å³, or {typical / units.GPa:.3g} GPa; "
                f"give its real unit, such as kbar or bar, with {spelled('stress_unit')}, and if "
                f"compression is positive add {spelled('stress_sign', -1)}"
            )
    return fault


def _comparable(census: Census, rows: np.ndarray) -> np.ndarray:
    """Return the rows of the commonest species, since only those of one species are compared."""
    labels = census.energies, census.largest_forces, census.largest_stresses
    rows = rows[sum(~np.isnan(each[rows]) * 1 for each in labels) >= 2]
    sizes = census.sizes()
    rows = rows[sizes[census.species_of[rows]] <= _LARGEST_FRAME]
    counts = np.bincount(census.species_of[rows], minlength=len(sizes))
    commonest = np.argsort(-counts, kind="stable")[:_MAX_SPECIES]
    return np.asarray(rows[np.isin(census.species_of[rows], commonest[counts[commonest] > 1])])


@dataclass(frozen=True)
class _Trend:
    """This is how labels follow the pair potential's values, within each species."""

    slope: float = 1.0
    is_clear: bool = False

    @classmethod
    def of(
        cls, fitted: np.ndarray, labels: np.ndarray, nuisance: np.ndarray, look: _Look
    ) -> "_Trend":
        """The first axes are frames. What the columns of `nuisance` explain is set aside."""
        has_label = ~np.isnan(labels.reshape(len(labels), -1)[:, 0])
        nuisance = nuisance[has_label]
        freedom = len(nuisance) - (np.linalg.matrix_rank(nuisance) if len(nuisance) else 0) - 1
        if freedom < 3:
            return cls()
        x, y = (
            (each - nuisance @ np.linalg.lstsq(nuisance, each)[0]).ravel()
            for each in (fitted[has_label], labels[has_label])
        )
        if min(x @ x, y @ y) < 1e-14:
            return cls()
        correlation = abs(x @ y) / np.sqrt((x @ x) * (y @ y))
        t = correlation * np.sqrt(freedom / max(1 - correlation**2, 1e-12))
        is_clear = correlation > look.min_correlation and t > look.min_t
        return cls(float(x @ y / (x @ x)), bool(is_clear))

    @property
    def has_wrong_sign(self) -> bool:
        return self.is_clear and self.slope < 0

    @property
    def has_wrong_scale(self) -> bool:
        return self.is_clear and not 1 / _MAX_FACTOR < abs(self.slope) < _MAX_FACTOR


def _disagreement(frames: Sequence[Row], species: np.ndarray, look: _Look) -> str | None:
    sizes = np.array([len(row.atoms) for row in frames])
    volumes = np.array([row.atoms.cell.volume * row.atoms.pbc.all() for row in frames])
    energies, forces, stresses = (
        np.concatenate(
            [row.labels.get(label.name, label.missing(len(row.atoms))) for row in frames]
        )
        for label in (ENERGY, FORCES, STRESS)
    )
    stresses = stresses[:, _ROWS, _COLUMNS]
    by_energy, by_force, by_virial = _basis(frames)
    by_energy, energies = by_energy / sizes[:, None], energies / sizes
    by_stress = by_virial / np.array([row.atoms.cell.volume or 1 for row in frames])[:, None, None]
    groups = (species[:, None] == np.unique(species)).astype(float)

    if (weights := _fit(by_force, forces)) is None:
        # Perfect crystals have no forces, but their stress can be held against their energy.
        if (weights := _fit(by_stress, stresses)) is None:
            return None
        trend = _Trend.of(by_energy @ weights, energies, groups, look)
        return _stress_fault(_Trend(1 / trend.slope, trend.is_clear), "energies")

    # Forces say little of how a crystal's energy depends on its volume.
    logs = np.log(np.where(volumes > 0, volumes, 1) / sizes)[:, None] * (volumes > 0)[:, None]
    trend = _Trend.of(by_energy @ weights, energies, np.hstack([groups, logs, logs**2]), look)
    if trend.has_wrong_sign:
        return (
            "its forces and energies disagree in sign; if the forces are really gradients, give "
            + spelled("forces_sign", -1)
        )
    if trend.has_wrong_scale:
        return (
            f"its energies change {trend.slope:.3g} times as much as its forces imply; give their "
            f"units with {spelled('energy_unit')} and {spelled('forces_unit')}"
        )
    return _stress_fault(_Trend.of(by_stress @ weights, stresses, groups, look), "forces")


def _stress_fault(trend: _Trend, witness: str) -> str | None:
    sign = spelled("stress_sign", -1)
    if trend.has_wrong_scale:
        size = abs(trend.slope)
        unit = min(_STRESS_UNITS, key=lambda name: abs(np.log(size * _STRESS_UNITS[name])))
        remedy = f"give its unit, perhaps {unit if size > 1 else 'Ha/Bohr^3'}, with "
        remedy += spelled("stress_unit") + (f", and its sign with {sign}" * (trend.slope < 0))
        return f"its stress is about {trend.slope:.3g} times what its {witness} imply; {remedy}"
    if trend.has_wrong_sign:
        return (
            f"its stress and {witness} disagree in sign; if compression is positive, as VASP "
            f"prints it, give {sign}"
        )
    return None


def _basis(frames: Sequence[Row]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the energies, forces and six virials of each basis function, on the last axis."""
    found = [Pairs.of(row.atoms).once() for row in frames]
    pairs = Pairs(*map(np.concatenate, zip(*found, strict=True)))
    numbers = np.concatenate([row.atoms.numbers for row in frames])
    sizes = np.array([len(row.atoms) for row in frames])
    frame = np.repeat(np.arange(len(frames)), [len(each.i) for each in found])
    first_atom = (sizes.cumsum() - sizes)[frame]
    i, j = pairs.i + first_atom, pairs.j + first_atom

    elements = 100 * np.minimum(numbers[i], numbers[j]) + np.maximum(numbers[i], numbers[j])
    ranks = np.argsort(np.argsort(-np.bincount(elements, minlength=1), kind="stable"))
    kinds = np.minimum(ranks[elements], _N_KINDS)
    n_kinds = int(kinds.max(initial=0)) + 1

    r, width = pairs.distances[:, None], _CENTERS[1] - _CENTERS[0]
    offsets = (np.log(pairs.stretches)[:, None] - _CENTERS) / width
    gaussians, fade = np.exp(-0.5 * offsets**2), 1 - (r / CUTOFF) ** 2
    values = gaussians * fade**2
    slopes = -gaussians * fade * (fade * offsets / (width * r) + 4 * r / CUTOFF**2)
    directions = pairs.vectors / r
    strains = pairs.vectors[:, _ROWS] * directions[:, _COLUMNS]

    def summed(
        owners: np.ndarray, count: int, factors: np.ndarray, terms: np.ndarray
    ) -> np.ndarray:
        from scipy.sparse import csc_array

        places = (owners * n_kinds + kinds, np.arange(len(owners) + 1))
        shape = count * n_kinds, len(owners)
        sums = [csc_array((factor, *places), shape=shape) @ terms for factor in factors.T]
        return np.stack([each.reshape(count, -1) for each in sums], axis=1)

    energies = summed(frame, len(frames), np.ones_like(r), values)[:, 0]
    on_first, on_second = (summed(each, len(numbers), directions, slopes) for each in (i, j))
    return energies, on_first - on_second, summed(frame, len(frames), strains, slopes)


def _fit(basis: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """Return the weights of the basis functions, or None if they explain little of the labels."""
    known = ~np.isnan(labels.ravel())
    design, targets = basis.reshape(labels.size, -1)[known], labels.ravel()[known]
    normal = design.T @ design
    if targets @ targets < 1e-6 * len(targets) or normal.trace() < 1e-12:
        return None
    ridge = 1e-5 * normal.trace() / len(normal) * np.eye(len(normal))
    weights = np.linalg.solve(normal + ridge, design.T @ targets)
    unexplained = np.sum((targets - design @ weights) ** 2) / (targets @ targets)
    return weights if unexplained < 0.6 else None
