import contextlib
import io
import itertools
import os
import runpy
import subprocess
import sys
from pathlib import Path

import ase.db
import pytest
import torch
from hydra import compose, initialize_config_module
from hypothesis import settings

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":  # before anything imports Triton
    os.environ["TRITON_INTERPRET"] = "1"

import schnetpack.cli  # noqa: E402

from schnetpack_savenet.cli import main  # noqa: E402
from schnetpack_savenet.compiler.cpu import threads  # noqa: E402
from schnetpack_savenet.data import qm9  # noqa: E402

settings.register_profile("quick", max_examples=15, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

TINY = [
    "model.representation.n_atom_basis=32",
    "model.representation.n_interactions=2",
    "print_config=false",
    "++seed=0",
    "task.plots=false",
    "+trainer.enable_progress_bar=false",
    "trainer.enable_model_summary=false",
    "trainer.accelerator=cpu",
]
SMALL_QM9 = ["data.num_train=160", "data.num_val=40", "data.num_test=40", "data.batch_size=16"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def as_on_a_mac(monkeypatch):
    """Torch has neither MKL nor GNU OpenMP. Plans made before or after are not used."""
    execute = sys.modules["schnetpack_savenet.compiler.cpu.execute"]
    monkeypatch.setattr(threads, "_in_torch", lambda name: None)
    monkeypatch.setattr(execute, "_runner", execute._runner.__wrapped__)
    monkeypatch.setattr(execute, "_plan", execute._plan.__wrapped__)


@pytest.fixture(scope="session")
def workdir(tmp_path_factory):
    """A launch folder whose data/qm9.db holds every tenth of QM9's first 2,500 molecules."""
    folder = tmp_path_factory.mktemp("work")
    (folder / "data").mkdir()
    qm9.write_database(folder / "data/qm9.db", itertools.islice(qm9.molecules(), 0, 2500, 10))
    return folder


def configure(*overrides):
    with initialize_config_module("schnetpack.configs", version_base="1.2"):
        return compose("train", list(overrides))


def executable(name):
    return str(Path(sys.executable).with_name(name))


class Runs:
    """Starts `spktrain` on tiny models, and returns the run's folder."""

    def __init__(self, folder, common=tuple(TINY)):
        self.folder, self.common = folder, common

    def here(self, name, *overrides):
        """In this process, which saves the seconds that importing takes."""
        # Hydra would otherwise take over the logging, and turn exceptions into an exit status.
        quiet = "hydra/job_logging=none", "hydra/hydra_logging=none"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                sys, "argv", ["spktrain", *self.common, *quiet, f"run.id={name}", *overrides]
            )
            patch.setenv("HYDRA_FULL_ERROR", "1")
            patch.setenv("PWD", str(self.folder))
            patch.chdir(self.folder)
            schnetpack.cli.train()
        return self.folder / "runs" / name

    def start(self, name, *overrides, **variables):
        environment = {key: value for key, value in os.environ.items() if key != "PWD"}
        environment |= {key: str(value) for key, value in variables.items()}
        command = [executable("spktrain"), *self.common, f"run.id={name}", *overrides]
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def command(self, name, *overrides):
        process = self.start(name, *overrides)
        output, _ = process.communicate()
        assert process.returncode == 0, output
        return self.folder / "runs" / name


@pytest.fixture(scope="session")
def runs(workdir):
    return Runs(workdir)


@pytest.fixture(scope="session")
def qm9_run(runs):
    """The main job, by the real executable."""
    overrides = ["experiment=qm9", "model/representation=savenet", "trainer.max_epochs=15"]
    return runs.command("main", *overrides, "task.plots=true", *SMALL_QM9)


def run_example(name, *arguments):
    """Run a file of examples/ in this process, and return its variables."""
    path = Path(__file__).parents[1] / "examples" / f"{name}.py"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [str(path), *map(str, arguments)])
        return runpy.run_path(str(path))


def example(name, *arguments):
    """The same, and return what it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        run_example(name, *arguments)
    return output.getvalue()


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared/data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def faults(shared):
    return shared.parent / "faults"


@pytest.fixture
def imported(tmp_path):
    def run(*arguments):
        output = tmp_path / "out.db"
        output.unlink(missing_ok=True)
        main(["import", *map(str, arguments), "-o", str(output)])
        database = ase.db.connect(output)
        return list(database.select()), database.metadata

    return run


@pytest.fixture
def refused(imported, tmp_path):
    def check(pattern, *arguments):
        with pytest.raises(SystemExit, match=pattern):
            imported(*arguments)
        assert not list(tmp_path.glob("*out.db*"))

    return check


FORCEFIELD = ["experiment=forcefield", "data.batch_size=8", "globals.lr=0.01", "task.teacher=none"]


@pytest.fixture(scope="session")
def water_run(runs):
    """A force field with dipoles from GFN2-xTB, by the real executable."""
    example("make_data", "water", runs.folder / "water.xyz", "--frames=120")
    return runs.command("water", *FORCEFIELD, "data.datapath=water.xyz", "trainer.max_epochs=40")


@pytest.fixture(scope="session")
def other_water_run(runs, water_run):
    """The same with another seed, and without dipoles."""
    job = *FORCEFIELD, "data.datapath=water.xyz", "trainer.max_epochs=25", "globals.dipole_weight=0"
    return runs.here("water_again", *job, "seed=1")


@pytest.fixture(scope="session")
def copper_run(runs):
    """A force field with stress from EMT."""
    example("make_data", "copper", runs.folder / "copper.xyz", "--frames=120")
    return runs.here("copper", *FORCEFIELD, "data.datapath=copper.xyz", "trainer.max_epochs=20")


SMILES = [
    f"{left}{'C' * n}{right}"
    for left in ("C", "O", "N", "c1ccccc1", "C1CC1", "F")
    for n in range(1, 6)
    for right in ("C", "O", "=O", "#N", "(C)C")
]


def small_ccn(order=1):
    sizes = f"order={order}", "n_channels=16"
    return ["model/representation=ccn", *(f"model.representation.{each}" for each in sizes)]


def log_p(smiles):
    from rdkit import Chem
    from rdkit.Chem import Crippen

    return Crippen.MolLogP(Chem.MolFromSmiles(smiles))


@pytest.fixture(scope="session")
def table_run(runs):
    rows = "".join(f"{each};{log_p(each):.4f}\r\n".replace(".", ",") for each in SMILES)
    (runs.folder / "logp.csv").write_text(f"\ufeffSMILES;logP\r\n{rows}", newline="")
    job = "experiment=hcep", "data.datapath=logp.csv", "data.batch_size=16", "trainer.max_epochs=40"
    return runs.here("hcep", *job, *small_ccn())
