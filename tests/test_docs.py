import re
from pathlib import Path

import pytest
from ase.build import molecule

ROOT = Path(__file__).parents[1]


PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text() and page.name != "tutorial.md"  # It has a test of its own.
]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_python_in_the_docs_runs(page, water_run, other_water_run, table_run):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    names = {"atoms": molecule("H2O")}
    for block in blocks:
        for name, run in {
            "mine": water_run,
            "another": other_water_run,
            "table": table_run,
        }.items():
            block = block.replace(f"runs/{name}", str(run))
        exec(block, names)
