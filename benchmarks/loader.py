"""Time the cache against SchNetPack's loader, from one process, on all of QM9."""

import contextlib
import itertools
import tempfile
import time

import hydra

from .lib.experiments import configure, load_data
from .lib.machine import hardware

JOB = ["experiment=qm9", "data.batch_size=64", "data.num_workers=0"]


def rate(loader, n_batches=None):
    """Return the molecules per second over the first batches, or over all."""
    start = time.perf_counter()
    count = sum(len(batch["_n_atoms"]) for batch in itertools.islice(loader, n_batches))
    return count / (time.perf_counter() - start)


def main(options):
    print(hardware())
    config = configure(*JOB)
    start = time.perf_counter()
    cached = load_data(config)
    print(f"opening, or first building, the data: {time.perf_counter() - start:.0f} s")
    print(f"cache, a shuffled epoch: {rate(cached.train_dataloader()):,.0f} molecules/s")
    stock = hydra.utils.instantiate(config.data, split_file=None)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # for its lock file
        stock.setup()
    print(f"SchNetPack's loader: {rate(stock.train_dataloader(), 30):,.0f} molecules/s")
