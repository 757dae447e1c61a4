"""Molecules are read here from a CSV file of SMILES, as spreadsheets save it."""

import csv
import math
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from ase import Atoms

from .bonds import from_smiles

_DELIMITERS = "\t;,"  # a comma is the likeliest to be in a name
_MAX_TITLE_LINES = 30
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_BLANKS = ("", "NA", "N/A", "n/a", "#N/A")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def is_table(path: Path) -> bool:
    """Say by its name whether a file is a table."""
    return path.suffix.lower() in (".csv", ".tsv")


class Table:
    """This reads a CSV file with a column of SMILES. Rows are numbered as in a spreadsheet."""

    def __init__(self, path: Path, smiles_column: str | None = None) -> None:
        self.path, self._marker = path, str(smiles_column or "smiles").lower()
        rows = self._rows()
        self.columns = next(rows, (0, []))[1]
        if not self.columns:
            raise ValueError(f"{path} is empty")
        likely = [name for name in self.columns if "smiles" in name.lower()]
        exact = [name for name in likely if name.lower() == "smiles"]
        self.smiles = self.column(smiles_column, exact or likely, "SMILES", "smiles")

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the rows that are not blank, from the header on. Titles may stand above it."""
        with self.path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            top = list(islice(file, _MAX_TITLE_LINES))
            if "\0" in "".join(top[:1]):
                raise ValueError(f"{self.path} is not UTF-8 text; save it as 'CSV UTF-8'")
            n_titles = next((n for n, line in enumerate(top) if self._marker in line.lower()), 0)
            bare = re.sub(r'"[^"]*"', "", "".join(top[n_titles : n_titles + 1]))
            self.delimiter = next((each for each in _DELIMITERS if each in bare), ",")
            lines = chain(["\n"] * n_titles, top[n_titles:], file)
            reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            try:
                for number, row in enumerate(reader, 1):
                    if any(cells := [cell.strip() for cell in row]):
                        yield number, cells
            except csv.Error as error:
                raise ValueError(f"{self.path}, line {reader.line_num}: {error}") from None

    def column(self, given: str | None, likely: list[str], what: str, option: str) -> int:
        """Return the index of the column `given`, or else of the only `likely` one."""
        names = likely if given is None else [str(given)]
        places = [n for n, name in enumerate(self.columns) if name in names]
        if not places and given is not None:
            places = [n for n, name in enumerate(self.columns) if name.lower() == names[0].lower()]
        if len(places) != 1:
            problem = f"no clear column of {what}" if given is None else f"no one column {given!r}"
            raise ValueError(
                f"{self.path} has {problem}. Its first row has {', '.join(map(repr, self.columns))}"
                f"; name one with data.{option}_column"
            )
        return places[0]

    def target_column(self, name: str, given: str | None = None) -> int:
        """Return the index of the column that holds the target `name`.

        That is the column `given`, or else the one called `name`, or the only one with numbers.
        """
        others = [each for n, each in enumerate(self.columns) if each and n != self.smiles]
        if len(others) > 1:
            cells = (zip(self.columns, row, strict=False) for _, row in self.cells())
            numeric = {column for row in cells for column, cell in row if NUMBER.fullmatch(cell)}
            others = [each for each in others if each in numeric]
        named = [each for each in others if each.lower() == name.lower()]
        return self.column(given, named or others, "targets", "target")

    def cells(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row below the header with its number, padded to a cell for each column."""
        for number, cells in islice(self._rows(), 1, None):
            yield number, cells + [""] * (len(self.columns) - len(cells))

    def molecule(self, cells: list[str]) -> Atoms:
        """Return the molecule of a row's SMILES."""
        if any(cells[len(self.columns) :]):
            raise ValueError(f"it has {len(cells)} cells, under {len(self.columns)} names")
        return from_smiles(cells[self.smiles])

    def numbers(self, place: int) -> list[float | None]:
        """Read a column with a decimal point or comma throughout. An empty cell gives None."""
        texts = {n: row[place].replace("\N{MINUS SIGN}", "-") for n, row in self.cells()}
        cells = {number: text for number, text in texts.items() if text not in _BLANKS}

        def fault(number: int, cause: str) -> ValueError:
            name = self.columns[place]
            return ValueError(f"{self.path}, row {number}: {name} is {cells[number]!r}, {cause}")

        for number, text in cells.items():
            if not NUMBER.fullmatch(text) or not math.isfinite(float(text.replace(",", "."))):
                raise fault(number, "not a plain number")
        commas, points = ([n for n, text in cells.items() if mark in text] for mark in ",.")
        if commas and points:
            raise fault(commas[0], f"but row {points[0]} has a decimal point")
        # Where semicolons divide the cells, a comma is the decimal mark, and a point is in doubt.
        doubtful = points if self.delimiter == ";" else commas
        if doubtful and all(_THOUSANDS.fullmatch(cells[number]) for number in doubtful):
            raise fault(doubtful[0], "which could mark decimals or thousands")
        return [float(cells[n].replace(",", ".")) if n in cells else None for n in texts]
