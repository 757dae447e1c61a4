"""Measure how soon `spktrain` starts, and what it adds to the bare step."""

import tempfile

from .lib.probes import BareSteps, spktrain

JOB = ["trainer.limit_train_batches=80", "trainer.limit_val_batches=0"]
JOB += ["model.representation.direction_noise=0"]


def add_arguments(parser):
    parser.add_argument("overrides", nargs="+", help="those of spktrain, such as experiment=qm9")


def main(options):
    with tempfile.TemporaryDirectory() as folder:
        spktrain(BareSteps, *JOB, f"run.path={folder}", *options.overrides)
