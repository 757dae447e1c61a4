"""Fill .offline/ with what `gpu` needs on a host without a network.

That is some wheels, for this machine's Python version and processor type, and a part of QM9.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from schnetpack_savenet.data import qm9

from .lib.processes import OFFLINE, REQUIREMENTS, ROOT

N_MOLECULES, N_LARGEST = 12_800, 64


def write_sample(path):
    """Write a database of every tenth molecule of QM9, followed by its largest."""
    entries = list(qm9.molecules())
    largest = sorted(entries, key=lambda entry: len(entry[0]))[-N_LARGEST:]
    qm9.write_database(path, iter([*entries[::10][:N_MOLECULES], *largest]))


def main(options):
    for old in OFFLINE.glob("*.whl"):
        old.unlink()
    pip = sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", OFFLINE
    lists = "-r", REQUIREMENTS / "offline.txt", "-c", ROOT / "constraints.txt"
    subprocess.run([*pip, *lists], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_sample(Path(scratch, "qm9.db"))
        with zipfile.ZipFile(OFFLINE / "qm9.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(Path(scratch, "qm9.db"), "qm9.db")
    print(f"{OFFLINE}: {sum(each.stat().st_size for each in OFFLINE.iterdir()) / 1e6:.0f} MB")
