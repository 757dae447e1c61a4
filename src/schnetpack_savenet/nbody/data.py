"""The data module of `experiment=nbody` simulates its own samples."""

from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from schnetpack.data import SplittingStrategy

from ..data.generated import GeneratedData
from ..io.database import database_writer
from .inputs import CHARGE_PRODUCTS, VELOCITIES, charge_products
from .simulator import draw, simulate, system_of

POSITIONS, FINAL_VELOCITIES = "positions", "final_velocities"  # the labels
_N_AGES = 11  # of the samples, with a lead-in


class _InOrder(SplittingStrategy):
    """The test set comes first and training last, so that more training data changes no other."""

    def split(self, dataset: Any, *sizes: int) -> list[list[int]]:
        parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes[::-1])[:2])
        return [part.tolist() for part in reversed(parts)]


class NBodyData(GeneratedData):
    """This data module simulates the trajectories of one N-body task.

    Args:
        task: "es5", "es20", "g_es20" or "l_es20".
        seed: that of the trajectories, which are independent and give one sample each.
        horizon: the simulator's steps from a sample's input to its labels.
        lead_in: up to so many more steps pass before the input, evenly over the samples.
        options: the arguments of `GeneratedData`.
    """

    def __init__(
        self, task: str, seed: int = 0, horizon: int = 1000, lead_in: int = 0, **options: Any
    ) -> None:
        self.name = f"the N-body task {task}, of {system_of(task).n_particles} particles"
        sizes = [options.get(f"num_{part}") for part in ("train", "val", "test")]
        if not all(isinstance(size, int) and size > 0 for size in [*sizes, horizon]):
            raise ValueError(f"the sizes {sizes} and the horizon {horizon} must be counts above 0")
        if lead_in < 0 or 0 < lead_in < _N_AGES - 1:
            raise ValueError(f"lead_in is {lead_in}, expected 0, or at least {_N_AGES - 1}")
        self.lead_in = lead_in
        self.task, self.seed, self.horizon = task, seed, horizon
        self.n_samples = sum(sizes)  # type: ignore[arg-type]
        identity = ["nbody", task, seed, horizon, self.n_samples, lead_in]
        super().__init__(identity, splitting=_InOrder(), **options)

    def write(self, path: Path) -> None:
        x, v, charges = draw(self.task, self.n_samples, self.seed)
        if self.lead_in:
            ages = np.arange(len(x)) % _N_AGES
            n_steps = self.lead_in // (_N_AGES - 1)
            for stage in range(1, _N_AGES):
                later = ages >= stage
                if later.any():
                    x[later], v[later] = simulate(
                        self.task, x[later], v[later], charges[later], n_steps
                    )
        final_x, final_v = simulate(self.task, x, v, charges, self.horizon)
        columns = {
            VELOCITIES: v,
            CHARGE_PRODUCTS: charge_products(charges),
            POSITIONS: final_x,
            FINAL_VELOCITIES: final_v,
        }
        with database_writer(path, dict.fromkeys(columns, "")) as (database, _):
            for number, positions in enumerate(x):
                data = {name: values[number] for name, values in columns.items()}
                database.write(Atoms([1] * len(positions), positions), data=data)
