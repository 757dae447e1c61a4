"""The stages follow the data and the clock, which is simulated here."""

import math

import pytest
import torch
from conftest import FORCEFIELD

from schnetpack_savenet.training.schedule import Clock
from schnetpack_savenet.training.stages import Stages

STEP = 0.01  # seconds


def run(epoch, seconds, loss_after, has_teacher=False, stages=None, step=0):
    """Return the stages, and the steps at which the teacher's and each later one ended."""
    stages, ends = stages or Stages(8e-3, 0.05, 0.2, 0.02), []

    def clock():
        return Clock(step, step * STEP, math.inf, seconds)

    period = epoch * stages.epochs_per_check(clock(), epoch)
    stages.start(clock(), epoch, period, has_teacher, has_parent=False)
    while True:
        step, was_taught = step + 1, stages.is_taught
        stages.after_step(clock())
        ends += [step] * (was_taught and not stages.is_taught)
        if (step % period == 0 or clock().progress() >= 1) and stages.is_at_an_end(clock()):
            ends.append(step)
            if not stages.finish(clock(), loss_after(step)):
                return stages, ends


def test_cycles_double_until_one_gains_nothing():
    stages, ends = run(100, 1500, lambda step: max(1 / step, 1 / 9000))
    assert ends == [3000, 9000, 21000]
    assert stages.is_over(Clock(21000, 210, math.inf, 1500))
    assert not stages.is_over(Clock(21000, 210, math.inf, 3000))
    assert run(100, 3000, lambda step: 1.0, stages=stages, step=21000)[1] == [45000]


@pytest.mark.parametrize(("epoch", "n_cycles"), [(100, 5), (2000, 1), (500_000, 1)])
def test_while_cycles_gain_the_last_one_ends_with_the_time(epoch, n_cycles):
    _, ends = run(epoch, 1500, lambda step: 1 / step)
    assert len(ends) == n_cycles and ends[-1] == 150_000


@pytest.mark.parametrize(("epoch", "teacher_ends"), [(10, 148_800), (500, 105_000)])
def test_a_teacher_gets_the_time_that_the_users_labels_do_not_need(epoch, teacher_ends):
    stages, ends = run(epoch, 1500, lambda step: 1 / step, has_teacher=True)
    assert ends == [pytest.approx(teacher_ends, abs=1), 150_000]
    assert stages.settings == {"lr": pytest.approx(1.6e-3), "weight_decay": 0.02}


def test_the_time_for_compiling_does_not_stretch_a_cycle():
    stages = Stages(8e-3, 0.05, 0.2, 0.02)
    stages.start(Clock(0, 0, math.inf, 1500), 50, 50, has_teacher=False, has_parent=False)
    for step in range(2001):  # With accumulated gradients, the first batch ends at step 0.
        stages.after_step(clock := Clock(step, 200 + step * STEP, math.inf, 1500))
    assert stages.is_at_an_end(clock)


@pytest.mark.parametrize("seconds", [900, 7200])
def test_another_length_in_the_teachers_stage_is_shared_out_anew(seconds):
    stages = Stages(8e-3, 0.05, 0.2, 0.02)
    stages.start(Clock(0, 0, math.inf, 1500), 500, 500, has_teacher=True, has_parent=False)
    stages.after_step(Clock(40_000, 400, math.inf, 1500))
    teacher_ends, last = run(500, seconds, lambda _: 1.0, stages=stages, step=40_000)[1]
    assert last == seconds / STEP and 0.05 * last < last - teacher_ends < 0.3 * last


def test_a_run_ends_early_keeps_finished_weights_and_stays_ended(
    runs, copper_run, monkeypatch, caplog
):
    for name, value in {
        "_FIRST_CYCLE_EPOCHS": 1,
        "_FIRST_CYCLE_STEPS": 1,
        "_STEPS_PER_CHECK": 1,
    }.items():
        monkeypatch.setattr(f"schnetpack_savenet.training.stages.{name}", value)
    # With this decay, the second cycle wrecks what the first has learned.
    monkeypatch.setattr(
        Stages,
        "settings",
        property(lambda self: {"lr": 0.01, "weight_decay": 0 if self.is_first else 50}),
    )
    job = *FORCEFIELD[:2], "data.datapath=copper.xyz"
    folder = runs.here("early", *job)
    best, last = (torch.load(folder / f"checkpoints/{name}.ckpt") for name in ("best", "last"))
    assert (best["global_step"], last["global_step"]) == (14, 42)
    runs.here("early", *job)
    assert "Nothing was trained" in caplog.text
