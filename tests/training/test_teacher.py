"""A force field for molecules learns from a teacher first."""

from types import SimpleNamespace

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.build import molecule
from ase.calculators.emt import EMT
from models import emt_copper, rattled, relabelled, with_emt
from schnetpack.transform import Transform
from tblite.ase import TBLite

from schnetpack_savenet import load_model
from schnetpack_savenet.sampling.calculators import Labeller
from schnetpack_savenet.sampling.trajectories import Labelled, explore, explore_many
from schnetpack_savenet.training import teacher

JOB = ["experiment=forcefield", "data.batch_size=4"]
ASKED = []


def by_xtb(atoms, shift=0.0, **state):
    calc = TBLite(verbosity=0, **state)
    energy, forces = calc.get_potential_energy(atoms), calc.get_forces(atoms)
    return relabelled(atoms, energy=energy + shift, forces=forces)


class Spy(EMT):
    def calculate(self, atoms, *arguments):
        ASKED.append(atoms.copy())
        super().calculate(atoms, *arguments)


class Broken(EMT):
    def calculate(self, *arguments):
        raise RuntimeError("no licence")


class InHartree(EMT):
    def calculate(self, *arguments):
        super().calculate(*arguments)
        self.results = {name: value / units.Hartree for name, value in self.results.items()}


class Slow(EMT):
    now = 0.0

    def calculate(self, *arguments):
        Slow.now += 20
        super().calculate(*arguments)


def record(run):
    return load_model(run).description.record


def state(run):
    return torch.load(run / "checkpoints/last.ckpt", weights_only=True)


@pytest.fixture(scope="module")
def few_waters(runs):
    """These are cold, and have another zero of energy than the teacher."""
    frames = [molecule("H2O") for _ in range(8)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.01, seed)
    ase.io.write(runs.folder / "few.xyz", [by_xtb(atoms, shift=-1900) for atoms in frames])
    return *JOB, "data.datapath=few.xyz"


def test_it_teaches_what_the_users_frames_do_not_show(runs, few_waters):
    hot = [by_xtb(rattled("H2O", seed), shift=-1900) for seed in range(20)]
    errors = {}
    for name in ("auto", "none"):
        run = runs.here(f"hot_{name}", *few_waters, "trainer.max_steps=600", f"task.teacher={name}")
        results = load_model(run).predict(hot)
        pairs = list(zip(results, hot, strict=True))
        errors[name] = np.mean([abs(r["forces"] - a.get_forces()).mean() for r, a in pairs])
        assert np.median([abs(r["energy"] - a.get_potential_energy()) for r, a in pairs]) < 0.2
        assert not (run / "teacher_frames").exists()
    assert errors["auto"] < 0.5 * errors["none"]
    taught = record(runs.folder / "runs/hot_auto")["teacher"]
    assert taught["name"] == "GFN2-xTB" and 420 <= taught["n_frames"] <= 450  # 420 steps of 8, / 8
    assert "teacher" not in record(runs.folder / "runs/hot_none")


def test_it_starts_only_from_training_frames_with_their_charge_and_spin(runs):
    frames = [with_emt(rattled("H2O", seed)) for seed in range(12)]
    for atoms in frames:
        atoms.info = {"charge": 1, "multiplicity": 4}
    ase.io.write(runs.folder / "spied.xyz", frames)
    ASKED.clear()
    job = "data.datapath=spied.xyz", "data.num_val=4", "data.num_test=4", "trainer.max_steps=400"
    run = runs.here("spied", *JOB, *job, f"task.teacher={__name__}:Spy")
    seen = {
        number
        for number, own in enumerate(frames)
        if any(np.allclose(own.positions, atoms.positions, atol=1e-6) for atoms in ASKED)
    }
    assert seen == set(np.load(run / "split.npz")["train_idx"])
    assert {(atoms.info["charge"], atoms.info["spin"]) for atoms in ASKED} == {(1, 4)}
    assert record(run)["teacher"]["name"].endswith(":Spy")


def test_xtb_labels_the_state_that_a_structure_states():
    ion = Atoms(rattled("H2O"), info={"charge": 1})
    frames = explore(Labeller("xtb"), ion, [0], 2)
    moved = Atoms(ion.numbers, frames.positions[1])
    expected = by_xtb(moved, charge=1, multiplicity=2)
    assert frames.energies[1] == pytest.approx(expected.get_potential_energy(), abs=1e-4)
    assert frames.forces[1] == pytest.approx(expected.get_forces(), abs=1e-2)


def test_workers_give_the_frames_of_one_process():
    jobs = [(rattled("NH3", seed), [seed], 3) for seed in range(3)]
    alone, shared = (list(explore_many(Labeller("xtb"), jobs, n)) for n in (1, 2))
    np.testing.assert_equal(alone, shared)


@pytest.mark.parametrize(
    ("frames", "reason"),
    [
        (lambda: emt_copper(8), "without a periodic cell"),
        (
            lambda: [
                relabelled(a, forces=a.positions / 9) for a in map(rattled, ["CH4"] * 8, range(8))
            ],
            "forces differ from the data's",
        ),
        (lambda: [relabelled(rattled("CH4", n), energy=n / 9) for n in range(8)], "no forces"),
    ],
)
def test_the_default_steps_aside_in_one_line(runs, frames, reason, caplog, tmp_path):
    ase.io.write(path := tmp_path / "aside.xyz", frames())
    run = runs.here(tmp_path.name, *JOB, f"data.datapath={path}", "trainer.max_steps=4")
    [line] = [message for message in caplog.messages if "teacher" in message]
    assert reason in line and record(run)["teacher"] is None


@pytest.mark.parametrize(("name", "warns"), [("Spy", False), ("InHartree", True)])
def test_a_teacher_in_other_units_gets_a_warning(runs, caplog, tmp_path, name, warns):
    ase.io.write(path := tmp_path / "copper.xyz", emt_copper(8))
    job = f"data.datapath={path}", "trainer.max_steps=4", f"task.teacher={__name__}:{name}"
    runs.here(f"taught_by_{name}", *JOB, *job)
    assert ("Does it give eV and Å?" in caplog.text) == warns


def test_it_steps_aside_without_tblite(runs, few_waters, monkeypatch, caplog):
    monkeypatch.setattr("schnetpack_savenet.sampling.calculators.find_spec", lambda name: None)
    runs.here("no_tblite", *few_waters, "trainer.max_steps=4")
    assert "tblite is not installed" in caplog.text


def test_xtb_that_fails_says_why(runs, few_waters, monkeypatch, caplog):
    monkeypatch.setattr(TBLite, "calculate", Broken.calculate)
    runs.here("broken_xtb", *few_waters, "trainer.max_steps=4")
    assert "it fails: no licence" in caplog.text


def test_a_slow_teacher_leaves_the_time_to_the_users_labels(runs, few_waters, monkeypatch, caplog):
    monkeypatch.setattr(teacher, "time", SimpleNamespace(monotonic=lambda: Slow.now))
    lengths = "trainer.max_steps=4", "trainer.max_time=00:00:25:00"
    run = runs.here("slow_teacher", *few_waters, *lengths, f"task.teacher={__name__}:Slow")
    assert "at 20 s a label" in caplog.text and record(run)["teacher"] is None
    assert Slow.now == 40


class Uncached(Transform):
    def forward(self, inputs):
        return inputs


@pytest.mark.parametrize("more", ["", f",{{_target_:{__name__}.Uncached}}"])
def test_its_energies_lose_the_offsets_that_the_users_do(runs, few_waters, monkeypatch, more):
    batch, energies = teacher.Teacher.batch, []

    def noted(*arguments):
        energies.append((found := batch(*arguments))["energy"])
        return found

    monkeypatch.setattr(teacher.Teacher, "batch", noted)
    spk, ours = "_target_:schnetpack", "_target_:schnetpack_savenet"
    runs.here(
        f"stock_head_{len(more)}",
        *few_waters,
        "trainer.max_steps=4",
        f"model.output_modules=[{{{spk}.atomistic.Atomwise,output_key:energy,"
        f"n_in:${{model.representation.n_atom_basis}}}},{{{ours}.ForceHead}}]",
        f"data.transforms=[{{{spk}.transform.RemoveOffsets,property:energy,remove_mean:true}},"
        f"{{{ours}.NeighborList,cutoff:5.0}}{more}]",
        f"++model.postprocessors=[{{{spk}.transform.AddOffsets,property:energy,add_mean:true}}]",
    )
    assert torch.cat(energies).abs().max() < 10  # The labels are near -2,000 eV.


def test_a_lost_file_of_trajectories_is_made_again_in_its_place(tmp_path):
    store = teacher.Store(tmp_path)
    twos = {n: [Labelled(*np.zeros((3, 1)), n + k) for k in range(2)] for n in (0, 2, 4)}
    for first in (0, 4):
        store.write(first, twos[first])
    assert store.size()[0] == 2
    for _ in ("one rank", "another"):
        store.write(2, twos[2])
    assert [each.first_energy for each in store.read()] == list(range(6))


def test_a_bond_that_is_long_already_is_not_pulled():
    dimer = Atoms("Cs2", [(0, 0, 0), (0, 0, 4.65)])
    assert len(explore(Labeller("xtb", "."), dimer, [0], n_frames=2).energies) == 2


def test_fine_tuning_has_no_teacher_unless_asked_and_a_lower_rate(runs, few_waters, water_run):
    job = *few_waters, "trainer.max_steps=20", "task.pretrained=runs/water"
    plain = runs.here("tuned_plain", *job)
    assert "teacher" not in record(plain)
    assert record(runs.here("tuned_taught", *job, "task.teacher=xtb"))["teacher"]
    given = runs.here(
        "tuned_given", *job, "globals.lr=0.008", "task.optimizer_args.weight_decay=0.3"
    )
    own, users = (state(run)["optimizer_states"][0]["param_groups"][0] for run in (plain, given))
    assert users["lr"] == pytest.approx(10 * own["lr"])
    assert (own["weight_decay"], users["weight_decay"]) == (0.02, 0.3)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gfn1", "expected auto, xtb, none or module:callable"),
        ("nowhere:make", "cannot find .nowhere:make"),
        ("os:getcwd", "returns str, expected an ASE calculator"),
        (f"{__name__}:Broken", "fails: no licence"),
    ],
)
def test_a_teacher_that_was_asked_for_and_cannot_teach_stops_the_run(
    runs, few_waters, name, message
):
    with pytest.raises(Exception, match=message):
        runs.here("bad_teacher", *few_waters, "trainer.max_steps=4", f"task.teacher={name}")


def test_a_killed_run_resumes_in_any_stage_to_the_same_weights(runs, few_waters, monkeypatch):
    job = *few_waters, "trainer.max_steps=600", "trainer.check_val_every_n_epoch=10"
    whole = runs.here("whole", *job)
    write, batch, n_labelled = teacher.Store.write, teacher.Teacher.batch, []

    def write_and_die(store, first, trajectories):
        write(store, first, trajectories)
        n_labelled.append(len(trajectories))
        if len(n_labelled) == 1:
            raise OSError("killed")

    def die_at_a_batch(self, number, *ranks):
        if number == 101:
            monkeypatch.setattr(teacher.Teacher, "batch", batch)
            raise OSError("killed")
        return batch(self, number, *ranks)

    monkeypatch.setattr(teacher.Store, "write", write_and_die)
    monkeypatch.setattr(teacher.Teacher, "batch", die_at_a_batch)
    for _ in ("while labelling", "while learning from the teacher"):
        with pytest.raises(OSError, match="killed"):
            runs.here("killed", *job)
    assert state(runs.folder / "runs/killed")["global_step"] == 100
    with pytest.raises(FileNotFoundError, match="on your labels"):  # It knows only the teacher.
        load_model(runs.folder / "runs/killed")
    resumed = runs.here("killed", *job)
    assert sum(n_labelled) == 7  # 420 frames, and none of them twice
    torch.testing.assert_close(
        state(resumed)["state_dict"], state(whole)["state_dict"], rtol=0, atol=0
    )

    runs.here("killed", *job, "trainer.max_steps=620")
    assert sum(n_labelled) == 7 and record(resumed)["teacher"] == record(whole)["teacher"]
