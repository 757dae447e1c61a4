"""The tutorial runs as it is written, but with a small network and short simulations."""

import json
import re
import shlex
from pathlib import Path

from schnetpack_savenet.cli import main
from schnetpack_savenet.learning import exploration

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"
SMALL = "trainer.max_steps=150", "model.representation.n_atom_basis=32", "data.batch_size=1"


def test_the_tutorial_gives_a_checked_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(exploration, "_STEPS", (400, 400))
    names = {}
    for code, command in re.findall(
        r"```python\n(.*?)```|\n    savenet (.*?)\n", PAGE.read_text(), re.S
    ):
        exec(code, names)
        if command.startswith("learn"):
            main([*shlex.split(command), "--max-labels=16", *(f"--set={each}" for each in SMALL)])
        elif command:
            main(shlex.split(command))
    errors = json.loads((tmp_path / "evaluation/errors.json").read_text())["targets"]
    assert errors["forces"]["rmse"] < 0.15  # The forces themselves are about 0.6 eV/Å.
