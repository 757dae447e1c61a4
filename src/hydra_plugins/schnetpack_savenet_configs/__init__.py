"""Puts this package's configs on the search path of SchNetPack's commands.

Hydra imports this in every Hydra program on the machine, so it must stay light.
"""

import os
from importlib.util import find_spec
from pathlib import Path

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin


class SaVeNetSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        main = [entry.path for entry in search_path.get_path() if entry.provider == "main"]
        if not any(_is_schnetpack(path) for path in main):
            return
        # SchNetPack's train.yaml reads this, and only shells set it.
        os.environ.setdefault("PWD", str(Path.cwd()))
        # The user's own configs come first, so that ours never shadow them.
        for folder in (Path.cwd(), Path.cwd() / "configs"):
            if folder.is_dir():
                search_path.append("user", f"file://{folder}")
        search_path.append("schnetpack-savenet", f"file://{_configs()}")


def _is_schnetpack(path: str) -> bool:
    return path.startswith("pkg://schnetpack.") or Path(path).parts[-2:] == (
        "schnetpack",
        "configs",
    )


def _configs() -> Path:
    """Inside the package in a wheel, and at the top of the checkout in an editable install."""
    spec = find_spec("schnetpack_savenet")
    assert spec is not None and spec.origin is not None
    package = Path(spec.origin).parent
    return package / "configs" if (package / "configs").is_dir() else package.parents[1] / "configs"
