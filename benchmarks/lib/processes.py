"""These functions start other processes, which can import the benchmarks from any folder."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REQUIREMENTS = ROOT / "benchmarks" / "requirements"
OFFLINE = ROOT / ".offline"
_LOG = "output.log"


def environment(*paths, **variables):
    """Return a child's environment, with these further import paths and variables."""
    paths = filter(None, [ROOT, *paths, os.environ.get("PYTHONPATH")])
    result = os.environ | variables | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    result.pop("PWD", None)  # SchNetPack looks for configs there, and the child may run elsewhere.
    return result


def installed(program):
    """Return the path of a command in this Python's environment."""
    return Path(sys.executable).with_name(program)


def start(folder, program, *arguments):
    """Start an installed command in `folder`, with its output going to a log there."""
    command = [installed(program), *arguments]
    with Path(folder, _LOG).open("w") as log:
        return subprocess.Popen(command, cwd=folder, env=environment(), stdout=log, stderr=log)


def require_success(folder, status):
    """End the benchmark with the log of the command last started in `folder`, if that failed."""
    if status:
        sys.exit(Path(folder, _LOG).read_text()[-3000:] or f"a command ended with status {status}")


def timed(folder, program, *arguments):
    """Run an installed command in `folder`, and return how many seconds it took."""
    began = time.perf_counter()
    require_success(folder, start(folder, program, *arguments).wait())
    return time.perf_counter() - began
