"""This reads a rank's atoms from a running LAMMPS, and knows its units."""

import os
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import torch
from ase import units
from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from ...errors import one_line
from ...inference.domain import symbols
from ...inference.loading import load_model
from ...inference.predictor import Predictor
from .subdomain import Region, Shares, Subdomain

_ENERGY_UNITS = {"metal": 1.0, "real": units.kcal / units.mol}  # in eV; both have lengths in Å
_MASS_TOLERANCE = 0.5  # u. A mass this near an element's standard mass counts as that element's.


class Model:
    """This is a trained model that serves one instance of LAMMPS.

    Args:
        lmp: the `lammps.lammps` object.
        comm: its communicator, from mpi4py.
        path: the model, as `load_model` takes it.
        dtype: as in `load_model`.
        extrapolate: as in `load_model`.
    """

    def __init__(
        self, lmp: Any, comm: Any, path: str, dtype: str | None = None, extrapolate: bool = False
    ) -> None:
        if comm.size > 1 and "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(1)
        predictor = load_model(path, "cpu", dtype, extrapolate=extrapolate)
        assert isinstance(predictor, Predictor)
        self._lmp, self.elements = lmp, predictor.description.elements
        self.subdomain = Subdomain(predictor, comm)
        self._numbers: np.ndarray | None = None  # by type, which counts from 1

    def name_types(self, names: Sequence[str]) -> None:
        """Take the element of each atom type."""
        n_types = self._lmp.extract_setting("ntypes")
        if len(names) != n_types:
            raise ValueError(
                f"there are {n_types} atom types, but pair_coeff names {len(names)} elements "
                f"({' '.join(names)})"
            )
        for name in names:
            if atomic_numbers.get(name) not in self.elements:
                known = symbols(self.elements)
                raise ValueError(f"a type is {name}, but the model was trained on {known}")
        self._numbers = np.array([0, *(atomic_numbers[name] for name in names)])

    def check_masses(self) -> None:
        """Refuse types whose masses show that their elements are named in another order."""
        masses = self._lmp.extract_atom("mass")
        if self._numbers is None or not masses:  # In some atom styles, types have no masses.
            return
        types = np.flatnonzero(self._numbers)
        named, given = self._numbers[types], np.array(masses[: len(self._numbers)])[types]
        fits = np.abs(given[:, None] - atomic_masses[named]) < _MASS_TOLERANCE
        # Isotopes, and one mass for all types, are the user's own choice.
        is_permuted = fits.any(axis=0).all() and fits.any(axis=1).all()
        if is_permuted and not fits.diagonal().all():
            wrong = fits.diagonal().argmin()
            rightful = named[fits[wrong].argmax()]
            raise ValueError(
                f"pair_coeff makes type {types[wrong]} {chemical_symbols[named[wrong]]}, but its "
                f"mass of {given[wrong]:g} is that of {chemical_symbols[rightful]}; name the "
                "elements in the order of the types"
            )

    @property
    def energy_unit(self) -> float:
        """This is LAMMPS's, in eV."""
        style = self._lmp.extract_global("units")
        if style not in _ENERGY_UNITS:
            raise ValueError(f"the units are {style}, expected metal or real")
        return float(_ENERGY_UNITS[style])

    def compute(self, region: Region) -> Shares:
        """Return the shares of this rank's atoms, in LAMMPS's units."""
        unit = self.energy_unit
        if self._lmp.extract_setting("dimension") != 3:
            raise ValueError("the model needs dimension 3")
        return Shares(*(each / unit for each in self.subdomain(region)))

    def region(self, numbers: np.ndarray | None = None) -> Region:
        """Return this rank's atoms and ghosts. Their atomic `numbers` default to their types'."""
        lmp = self._lmp
        n_own, n_all = lmp.extract_setting("nlocal"), lmp.extract_setting("nall")

        def per_atom(name: str, *row_shape: int) -> np.ndarray:
            if not n_all:
                return np.zeros((0, *row_shape), float if row_shape else int)
            values: np.ndarray = lmp.numpy.extract_atom(name, nelem=n_all)
            return values.reshape(n_all, *row_shape)

        tags = per_atom("id").astype(np.int64)
        if not tags.all():
            raise ValueError("the model needs atom IDs; remove atom_modify id no")
        low, high, xy, yz, xz, periodic, _ = lmp.extract_box()
        x, y, z = np.subtract(high, low)
        cell = np.array([[x, 0, 0], [xy, y, 0], [xz, yz, z]])
        charge = float(per_atom("q")[:n_own].sum()) if lmp.extract_setting("q_flag") else 0.0
        if numbers is not None:  # ML-IAP shows the elements only of the types that are present.
            self._numbers = np.zeros(lmp.extract_setting("ntypes") + 1, int)
            self._numbers[per_atom("type")] = numbers
            self.check_masses()
        elif self._numbers is None:
            raise ValueError("the atom types have no elements; give them by pair_coeff")
        numbers = self._numbers[per_atom("type")]
        pbc = np.array(periodic, bool)
        return Region(n_own, tags, numbers, per_atom("x", 3), cell, pbc, charge)


@contextmanager
def ending_all_ranks(lmp: Any, comm: Any) -> Iterator[None]:
    """End the whole job if the block fails, before LAMMPS can use or write a wrong number.

    LAMMPS would only print an exception from a callback, and the other ranks would wait forever.
    """
    try:
        yield
    except BaseException as error:
        if not isinstance(error, ValueError):
            traceback.print_exc()
        step = lmp.extract_global("ntimestep")
        abort(lmp, comm, f"savenet: at step {step}, {one_line(error)}")


def add_to_log(lmp: Any, text: str) -> None:
    """Write a line into LAMMPS's log, as a comment, so that nothing in it is run or replaced.

    LAMMPS takes no command during a run, and would then wait for the other ranks.
    """
    lmp.command(f"# {' '.join(text.split())}")


def abort(lmp: Any, comm: Any, message: str) -> NoReturn:
    """Give the message and end all ranks, of which the others may not have failed."""
    if lmp is not None:
        lmp.flush_buffers()
    print(f"{message}\n", end="", file=sys.stderr, flush=True)  # One write keeps ranks apart.
    if comm.size > 1:
        time.sleep(1)  # An abort makes mpirun drop the output that it has not passed on yet.
        comm.Abort(1)
    os._exit(1)
