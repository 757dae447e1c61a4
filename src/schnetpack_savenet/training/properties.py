"""`experiment=property` gets a head for each of its labels, which their values decide."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import hydra
import numpy as np
import torch
from ase.data import chemical_symbols
from schnetpack import properties
from schnetpack.model import NeuralNetworkPotential
from torch import Tensor

from ..data.module import CachedDataModule
from ..heads.property import identity_of
from ..heads.stock import replace_heads
from ..io.labels import Label, words_of
from ..io.own_labels import each_of, names_of
from .targets import Target

log = logging.getLogger(__name__)

_MAX_STRUCTURES = 20_000  # The first so many training structures decide.
_KINDS = {(): "a number", (3,): "a vector", (3, 3): "a 3 x 3 tensor"}
# One fit beats the other only by more than so many standard errors. Sums must also leave under this
# share of what means leave, since a wrong sum does the greater harm in a large system.
_SIGNIFICANT, _SUMS_WIN = 3, 0.7
_BORN = {"born", "bec", "becs", "apt"}


class _Values:
    """These are the training structures that have a label, with its values."""

    def __init__(self, label: Label, data: CachedDataModule) -> None:
        names = [label.name]
        if properties.total_charge in data.database.load_properties:
            names.append(properties.total_charge)
        batches: list[dict[str, Tensor]] = []
        n_labelled = 0
        for batch in data.scan(names):
            if n_labelled < _MAX_STRUCTURES and not batch[label.name].isnan().all():
                batches.append(batch)
                n_labelled += len(batch[properties.n_atoms])
        if not batches:
            raise ValueError(f"no structure of the training set has a value for {label.name}")

        def joined(key: str) -> np.ndarray:
            return torch.cat([batch[key] for batch in batches]).numpy()

        self.label, self.numbers = label, joined(properties.Z)
        self.n_atoms = joined(properties.n_atoms)
        self.structures = np.repeat(np.arange(len(self.n_atoms)), self.n_atoms)
        self.charges = joined(names[-1]) if names[1:] else np.zeros(len(self.n_atoms))
        rows = joined(label.name)
        self.rows = rows.reshape(len(rows), -1)  # one for each atom, or for each structure
        self.is_known = ~np.isnan(self.rows).any(axis=1)

    def counts(self) -> np.ndarray:
        """Return how many atoms of each element each known row stands for."""
        kinds = np.unique(self.numbers, return_inverse=True)[1]
        owners = np.arange(len(kinds)) if self.label.per_atom else self.structures
        counts = np.zeros((len(self.rows), kinds.max() + 1))
        np.add.at(counts, (owners, kinds), 1)
        return counts[self.is_known]

    def residuals(self, values: np.ndarray, extensive: bool) -> np.ndarray:
        """Return the lengths of what a value for each element leaves of the known rows."""
        design = self.counts()
        if not extensive:
            design /= design.sum(axis=1, keepdims=True)
        lengths: np.ndarray = np.linalg.norm(
            values - design @ np.linalg.lstsq(design, values)[0], axis=1
        )
        return lengths

    def grows_with_size(self) -> bool | None:
        """Say whether sums over atoms fit the values or means do, or None if it is not clear."""
        values = self.rows[self.is_known]
        if self.label.shape:
            values = np.linalg.norm(values, axis=1, keepdims=True)
        by_sums, by_means = (self.residuals(values, each) for each in (True, False))
        gains = by_means - by_sums
        noise = gains.std() / len(gains) ** 0.5 + 1e-9 * np.abs(values).mean()
        if abs(gains.mean()) <= _SIGNIFICANT * noise:
            return None
        if by_sums.mean() < _SUMS_WIN * by_means.mean():
            return True
        # The length of a sum of vectors grows slowly, so it can pass for a mean.
        margin = 0.5 if len(self.label.shape) == 1 else 1.0
        return False if by_means.mean() < margin * by_sums.mean() else None

    def is_symmetric(self) -> bool:
        if self.label.shape != (3, 3):
            return False
        tensors = self.rows[self.is_known].reshape(-1, 3, 3)
        return bool(np.abs(tensors - tensors.mT).max() <= 1e-4 * np.abs(tensors).max())

    def has_sum_rule(self) -> bool:
        """Say whether the atoms' values add up to the total charge, or for vectors to zero."""
        if self.label.shape == (3, 3) and words_of(self.label.name) & _BORN:
            return self.elements() is None
        starts = self.n_atoms.cumsum() - self.n_atoms
        is_whole = np.logical_and.reduceat(self.is_known, starts) & (self.n_atoms > 1)
        identity = identity_of(self.label.shape).numpy().ravel()
        misses = (np.add.reduceat(self.rows, starts) - self.charges[:, None] * identity)[is_whole]
        # Without a rule, the squares of the sums would be like those of the values, or greater.
        return bool((misses**2).sum() < 1e-3 * (self.rows[is_whole[self.structures]] ** 2).sum())

    def elements(self) -> list[int] | None:
        """Return the elements whose atoms have values, unless all have."""
        labelled = np.unique(self.numbers[self.is_known]).tolist()
        return None if labelled == np.unique(self.numbers).tolist() else labelled


def add_heads(
    model: NeuralNetworkPotential,
    architecture: dict[str, Any],
    settings: Mapping[str, Any],
    data: CachedDataModule,
) -> list[Target]:
    """Give the model and its `architecture` a head for each label, and return their targets.

    `settings` has the labels' `names`, and for each whether it is `extensive`, or None.
    """
    n_in = architecture["representation"]["n_atom_basis"]
    is_graph = not data.cutoffs  # It then has no supercell, whose value must be the same.
    names = names_of(settings["names"])
    given = each_of(names, settings.get("extensive"), "globals.extensive")
    configs, targets = [], []
    for name in names:
        values = _Values(data.database.own_labels[name], data)
        options, remarks = _options(values, given[name])
        config = {"_target_": "schnetpack_savenet.PropertyHead", "n_in": n_in, "output_key": name}
        if values.label.per_atom or values.label.shape:
            config |= options | {"cutoff": max(data.cutoffs, default=0.0)}
        elif is_graph and not options["extensive"]:
            config |= {"_target_": "schnetpack_savenet.PooledHead"}
        else:
            config |= {
                "_target_": "schnetpack_savenet.ScalarHead",
                "extensive": options["extensive"],
            }
        configs.append(config)
        log.info("%s is %s.", name, ", ".join(remarks))
        # Labels of any size and unit then count alike.
        known = values.rows[values.is_known]
        spread = values.residuals(known, options.get("extensive", True)).mean()
        targets.append(Target(name, float(f"{1 / spread:.3g}") if spread > 1e-9 else 1.0))
    architecture["output_modules"] = configs
    replace_heads(model, [hydra.utils.instantiate(each, _convert_="all") for each in configs])
    return targets


def _options(values: _Values, extensive: Any) -> tuple[dict[str, Any], Sequence[str]]:
    """Return the arguments of a `PropertyHead`, and the same in words."""
    label = values.label
    options: dict[str, Any] = {"shape": list(label.shape), "per_atom": label.per_atom}
    remarks = [f"{_KINDS[label.shape]} for each {'atom' if label.per_atom else 'structure'}"]
    if values.is_symmetric():
        options["symmetric"] = True
        remarks.append("symmetric")
    if label.per_atom:
        if values.has_sum_rule():
            options["sum_rule"] = True
            remarks.append(
                "whose sum is " + ("zero" if label.shape == (3,) else "the total charge")
            )
        if elements := values.elements():
            options["elements"] = elements
            remarks.append(f"known only on {', '.join(chemical_symbols[z] for z in elements)}")
        return options, remarks

    if extensive not in (None, True, False):
        raise ValueError(f"globals.extensive is {extensive}, expected true or false")
    options["extensive"] = values.grows_with_size() if extensive is None else extensive
    if options["extensive"] is None:
        raise ValueError(
            f"the data cannot tell whether {label.name} grows with a structure's size; give "
            "globals.extensive=true if two copies have twice the value, as for a polarizability, "
            "or false if they have the same, as for a gap"
        )
    verb = "grows" if options["extensive"] else "does not grow"
    source = "the data show" if extensive is None else "globals.extensive says"
    return options, [*remarks, f"and {verb} with its size, as {source}"]
