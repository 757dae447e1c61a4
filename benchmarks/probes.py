"""Lightning callbacks that measure a run of `spktrain` from inside."""

import copy
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
from pytorch_lightning import Callback

_START = "BENCHMARK_START"


def spktrain(probe, *overrides):
    """Run the command with the callback of that name."""
    command = [Path(sys.executable).with_name("spktrain"), "print_config=false", *overrides]
    paths = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    variables = {"PYTHONPATH": os.pathsep.join(paths), _START: str(time.time())}
    command.append(f"+callbacks.probe._target_=probes.{probe}")
    subprocess.run(command, env=os.environ | variables, check=True)


class Curve(Callback):
    """Appends the seconds since the command started, and the validation error, to `curve.csv`."""

    def on_validation_end(self, trainer, task):
        if not trainer.sanity_checking:
            seconds = time.time() - float(os.environ[_START])
            with Path("curve.csv").open("a") as file:
                print(
                    f"{seconds:.1f},{trainer.callback_metrics['val_energy_U0_mae']:.6f}", file=file
                )


class CurveAlone(Curve):
    """Also ends the run before it reads the test set."""

    def on_fit_end(self, trainer, task):
        sys.exit()


class BareSteps(Callback):
    """After every ten steps, repeats them with nothing but the model and the optimiser."""

    def on_train_start(self, trainer, task):
        print(f"\nThe first step begins after {time.time() - float(os.environ[_START]):.1f} s")
        self.model, self.batches, self.shares = copy.deepcopy(task.model), [], []
        self.optimizer = task.optimizer_cls(self.model.named_parameters(), lr=1e-5)
        self.start = time.perf_counter()

    def on_train_batch_end(self, trainer, task, outputs, batch, number):
        self.batches.append(batch)
        if len(self.batches) == 10:
            middle = time.perf_counter()
            for each in self.batches:
                self.step(task, each)
            whole, self.batches, self.start = middle - self.start, [], time.perf_counter()
            self.shares.append((self.start - middle) / whole)

    def step(self, task, batch):
        from schnetpack_savenet.inference.structures import cast_batch

        self.optimizer.zero_grad()
        predicted, parameters = (
            self.model(cast_batch(batch, torch.float32)),
            [*self.model.parameters()],
        )
        sum(predicted[each.name].abs().mean() for each in task.outputs).backward(inputs=parameters)
        torch.nn.utils.clip_grad_norm_(parameters, 5.0)
        self.optimizer.step()

    def on_train_epoch_end(self, trainer, task):
        print(f"spktrain keeps {statistics.median(self.shares[1:]):.0%} of the bare step's rate")
        sys.exit()
