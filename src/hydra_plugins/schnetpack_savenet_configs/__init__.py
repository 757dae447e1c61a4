"""This plugin puts the package's configs on the search path of SchNetPack's commands.

Hydra imports this in every Hydra program on the machine, so it must stay light.
"""

import os
import re
import warnings
from importlib.util import find_spec
from pathlib import Path

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin

# For the config package of each of SchNetPack's commands, this says where our configs are.
_APPS = {"schnetpack.configs": ".", "schnetpack.md.md_configs": "md"}
# Hydra puts --config-dir before the first entry of this provider, and so before these.
_LAST = "schema"


class SaVeNetSearchPath(SearchPathPlugin):
    """This adds our configs for SchNetPack's commands, and leaves other Hydra programs alone."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        main = [entry.path for entry in search_path.get_path() if entry.provider == "main"]
        ours = []
        for path in main:
            ours += [folder for app, folder in _APPS.items() if _is_in(path, app)]
        if not ours:
            return
        # SchNetPack's train.yaml reads this, and only shells set it.
        os.environ.setdefault("PWD", str(Path.cwd()))
        # It also lists ./configs, which few launch folders have.
        warnings.filterwarnings("ignore", "provider=hydra.searchpath in main, .* is not available")
        # The user's own configs come first, so that ours never shadow them. spkmd's main file is
        # called config.yaml, like the record in every run's folder, so there only ours may serve.
        for folder in (Path.cwd(), Path.cwd() / "configs"):
            if folder.is_dir() and ours != ["md"]:
                search_path.append(_LAST, f"file://{folder}")
        search_path.append(_LAST, f"file://{_configs() / ours[0]}")


def _is_in(path: str, package: str) -> bool:
    return re.sub(r"[/\\]", ".", path).endswith(f".{package}")


def _configs() -> Path:
    """Return the folder of our configs.

    It is inside the package in a wheel, and at the top of the checkout in an editable install.
    """
    spec = find_spec("schnetpack_savenet")
    assert spec is not None and spec.origin is not None
    package = Path(spec.origin).parent
    return package / "configs" if (package / "configs").is_dir() else package.parents[1] / "configs"
