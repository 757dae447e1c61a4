"""A model's training set is found again here, from the folder that the model is in."""

from pathlib import Path

import numpy as np
from ase import Atoms

from ..data.database import Database
from ..inference import model_file
from ..training.run_folder import SPLIT

_MAX_STRUCTURES = 5000  # The training set is in a random order, so these are a sample.


def training_set(model: str | Path) -> list[Atoms]:
    """Return the structures that a run or a job of `learn` trained on, or none if they are gone."""
    file = model_file.locate(model).absolute()
    rounds = sorted(file.parent.glob(f"round-*/run/{model_file.FILE_NAME}"))
    run = (rounds[-1] if rounds else file).parent
    run = run.parent if run.name == "checkpoints" else run
    name = model_file.read(file).description.record.get("database")
    paths = [path for folder in run.parents[:2] if (path := folder / "data" / str(name)).is_file()]
    if not paths or not (run / SPLIT).is_file():
        return []
    database = Database(paths[0])
    with np.load(run / SPLIT) as split:
        rows = split["train_idx"][:_MAX_STRUCTURES].tolist()
    return [database.atoms_of(row) for row in database.read(rows)]
