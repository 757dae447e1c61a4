"""Each round's model is an ordinary run of `spktrain`, in a process of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..inference.model_file import FILE_NAME
from ..training.run_folder import METRICS

_SPKTRAIN = "from schnetpack.cli import train; train()"


def fit(folder: Path, data: Sequence[Path], parent: str | None, settings: Sequence[str]) -> Path:
    """Train on all of the data, unless that is done already, and return the model's file.

    Args:
        folder: the round's. It gets the run as `run/`, and its output as `train.log`.
        data: the files with the labels.
        parent: a model to start from.
        settings: overrides of the config, of which the last for a key counts.
    """
    run = folder.absolute() / "run"
    overrides = {
        "data.datapath": json.dumps([str(path.absolute()) for path in data], ensure_ascii=False),
        "task.pretrained": json.dumps(parent, ensure_ascii=False),
        # The next round's labels test the model, so none is held out.
        **{"data.num_val": "0", "data.num_test": "0", "task.plots": "false"},
        **{"run.path": json.dumps(str(run.parent), ensure_ascii=False), "run.id": run.name},
        **dict(setting.split("=", 1) for setting in settings),
    }
    if not (run / METRICS).exists():
        typed = [f"{key}={value}" for key, value in overrides.items()]
        command = [sys.executable, "-c", _SPKTRAIN, "experiment=forcefield", *typed]
        log, environment = folder / "train.log", os.environ | {"PWD": str(run.parent)}
        with log.open("a") as file:
            status = subprocess.call(command, stdout=file, stderr=file, cwd=folder, env=environment)
        if status:
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise ValueError(f"training failed ({last_line}); see {log}")
    return run / FILE_NAME
