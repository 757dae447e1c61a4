"""A plain `lmp` with Python and the ML-IAP package takes a model as `pair_style mliap unified`."""

from typing import Any

import numpy as np
from ase.data import chemical_symbols

from .engine import Model, ending_all_ranks


def load_into_lammps(
    pointer: Any, ckpt: str, dtype: str | None = None, extrapolate: bool = False
) -> None:
    """Make a model the one that `pair_style mliap unified EXISTS 0` finds.

    Args:
        pointer: what LAMMPS's `python` command passes for `SELF`.
        ckpt: a trained model, as `load_model` takes it.
        dtype: "float32" or "float64"; by default the precision of training.
        extrapolate: whether to answer outside what the model was trained on; see `load_model`.
    """
    import lammps
    import lammps.mliap

    lmp = lammps.lammps(ptr=pointer)
    comm = lmp.get_mpi_comm()
    if comm is None:
        raise ImportError("the model needs mpi4py, built for the MPI library of this LAMMPS")
    with ending_all_ranks(lmp, comm):
        lammps.mliap.load_unified(_Unified(lmp, comm, Model(lmp, comm, ckpt, dtype, extrapolate)))


class _Unified:
    """This has the members of LAMMPS's `MLIAPUnified`."""

    ndescriptors = nparams = 1

    def __init__(self, lmp: Any, comm: Any, model: Model) -> None:
        self._lmp, self._comm, self._model = lmp, comm, model
        self.element_types = [chemical_symbols[number] for number in model.elements]
        self.rcutfac = model.subdomain.cutoff / 2  # LAMMPS adds this up for the two atoms.

    def compute_gradients(self, data: Any) -> None:
        """Do nothing, since `compute_forces` does all."""

    compute_descriptors = compute_gradients

    def compute_forces(self, data: Any) -> None:
        """Give the forces pair by pair, from which LAMMPS makes the pressure and the stresses."""
        with ending_all_ranks(self._lmp, self._comm):
            elements = data.elems if self._lmp.extract_setting("nall") else np.zeros(0, int)
            if (elements < 0).any():
                raise ValueError("the model serves all atom types, so none may be NULL")
            region = self._model.region(np.array(self._model.elements)[elements])
            energies = self._model.compute(region).energies
            data.energy = energies.sum()
            if region.n_own:
                data.eatoms = energies[data.iatoms[: data.nlistatoms]]
            if data.npairs:
                gradients = self._model.subdomain.pair_gradients(region, data.pair_i, data.pair_j)
                # LAMMPS lists both directions of a pair.
                data.update_pair_forces(gradients / (2 * self._model.energy_unit))
