"""These Lightning callbacks measure a run of `spktrain` from inside."""

import copy
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from pytorch_lightning import Callback

from .experiments import forward
from .processes import environment, installed
from .steps import optimize

_START = "BENCHMARK_START"


def spktrain(probe, *overrides):
    """Run the command with a callback of the class `probe`, which is one of this module's."""
    callback = f"+callbacks.probe._target_={__name__}.{probe.__name__}"
    command = [installed("spktrain"), "print_config=false", *overrides, callback]
    subprocess.run(command, env=environment(**{_START: str(time.time())}), check=True)


def _seconds_since_start():
    return time.time() - float(os.environ[_START])


class Curve(Callback):
    """This appends the seconds since the command started, and the error, to `curve.csv`."""

    def on_validation_end(self, trainer, task):
        if not trainer.sanity_checking:
            error = trainer.callback_metrics["val_energy_U0_mae"]
            with Path("curve.csv").open("a") as file:
                print(f"{_seconds_since_start():.1f},{error:.6f}", file=file)


class CurveAlone(Curve):
    """This also ends the run before it reads the test set."""

    def on_fit_end(self, trainer, task):
        sys.exit()


class BareSteps(Callback):
    """After every ten steps, this repeats them with nothing but the model and the optimiser."""

    def on_train_start(self, trainer, task):
        print(f"\nThe first step begins after {_seconds_since_start():.1f} s")
        self.model, self.batches, self.shares = copy.deepcopy(task.model), [], []
        self.optimizer = task.optimizer_cls(self.model.named_parameters(), lr=1e-5)
        self.start = time.perf_counter()

    def on_train_batch_end(self, trainer, task, outputs, batch, number):
        self.batches.append(batch)
        if len(self.batches) == 10:
            middle = time.perf_counter()
            for each in self.batches:
                self.step(task, each)
            end = time.perf_counter()
            self.shares.append((end - middle) / (middle - self.start))
            self.batches, self.start = [], end

    def step(self, task, batch):
        self.optimizer.zero_grad()
        predicted = forward(self.model, batch)
        outputs = [predicted[each.name] for each in task.outputs]
        optimize(self.optimizer, list(self.model.parameters()), outputs)

    def on_train_epoch_end(self, trainer, task):
        share = statistics.median(self.shares[1:])  # The first ten steps compile the kernels.
        print(f"spktrain keeps {share:.0%} of the bare step's rate")
        sys.exit()
