"""DeePMD-kit's folders are read by dpdata. A folder may hold one system, or many at any depth."""

from collections.abc import Iterator
from pathlib import Path

from ase import Atoms

from ..frame import DataError, Frame, parsing
from ..options import Options
from .elements import number_of, numbers_of_types

_FIELDS = {"energies": "energy", "forces": "forces", "virials": "virial"}


def read(path: Path, options: Options) -> Iterator[Frame]:
    """Yield the frames of every system in a folder. Users make these, so the options apply."""
    systems = sorted(each.parent for each in path.rglob("type.raw"))
    if not systems:
        raise DataError(f"{path} is a folder without DeePMD's type.raw; name the files in it")
    for folder in systems:
        yield from _read_system(folder, options)


def _read_system(folder: Path, options: Options) -> Iterator[Frame]:
    from dpdata.formats.deepmd import comp, raw

    if any(folder.glob("set.*/real_atom_types.npy")):
        raise DataError(
            f"{folder} is in DeePMD's mixed-type format, which is not read; convert it with "
            "dpdata's MultiSystems to deepmd/npy"
        )
    with parsing("a DeePMD system"):
        data = (comp if any(folder.glob("set.*")) else raw).to_system_data(str(folder))
    if (folder / "type_map.raw").exists():
        numbers = [number_of(data["atom_names"][each]) for each in data["atom_types"]]
    else:
        numbers = numbers_of_types(data["atom_types"] + 1, options)

    present = {field: data[name] for name, field in _FIELDS.items() if name in data}
    for field, values in present.items():
        if len(values) != len(data["coords"]):
            raise ValueError(f"only some sets of {folder} have {field}; put them in two systems")
    for index, (positions, cell) in enumerate(zip(data["coords"], data["cells"], strict=True)):
        atoms = Atoms(numbers, positions, cell=cell, pbc=not data.get("nopbc"))
        yield Frame(atoms, {field: values[index] for field, values in present.items()})
