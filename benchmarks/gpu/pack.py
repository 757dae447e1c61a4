"""Fill .offline/ with the wheels and the part of QM9 that run.py needs on a host with no network.

The wheels are for this machine's Python version and processor type.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from schnetpack_savenet.data import qm9

ROOT = Path(__file__).parents[2]
N_MOLECULES = 12_800


def write_sample(path):
    """Every tenth molecule of QM9, followed by its 64 largest."""
    entries = list(qm9.molecules())
    largest = sorted(entries, key=lambda entry: len(entry[0]))[-64:]
    qm9.write_database(path, iter([*entries[::10][:N_MOLECULES], *largest]))


if __name__ == "__main__":
    folder = ROOT / ".offline"
    lists = "-r", Path(__file__).with_name("offline.txt"), "-c", ROOT / "constraints.txt"
    pip = sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder
    for old in folder.glob("*.whl"):
        old.unlink()
    subprocess.run([*pip, *lists], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_sample(Path(scratch, "qm9.db"))
        with zipfile.ZipFile(folder / "qm9.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(Path(scratch, "qm9.db"), "qm9.db")
    print(f"{folder}: {sum(each.stat().st_size for each in folder.iterdir()) / 1e6:.0f} MB")
