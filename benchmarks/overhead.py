"""What `spktrain` adds to the bare step: python benchmarks/overhead.py experiment=qm9 ..."""

import sys
import tempfile

from probes import spktrain

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        short = "trainer.limit_train_batches=80", "trainer.limit_val_batches=0"
        quiet = "model.representation.direction_noise=0", f"run.path={folder}"
        spktrain("BareSteps", *short, *quiet, *sys.argv[1:])
