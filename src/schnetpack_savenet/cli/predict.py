"""`savenet predict` writes a model's predictions beside the structures of some files."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

from ..files import naming_file
from ..io.options import Options
from .arguments import add_model_and_files, add_options, model_of, options_of

if TYPE_CHECKING:
    from ..inference.loading import Model
    from ..inference.predictor import Result
    from ..io.samples import Sample

HELP = "predict the structures of some files, in ASE's units"


def add_arguments(parser: ArgumentParser) -> None:
    add_model_and_files(parser)
    text = "a .xyz, .csv, .db or .h5 file"
    parser.add_argument("-o", "--output", type=Path, required=True, help=text)
    parser.add_argument(
        "--overwrite", action="store_true", help="replace it, unless it is an input"
    )
    parser.add_argument(
        "--properties", nargs="+", metavar="NAME", help="default: those of training"
    )
    add_options(parser, ("charge_key", "spin_key", "length_unit", "types", "cell"))


def run(arguments: Namespace) -> None:
    files, output = arguments.files, arguments.output
    _check_output(output, files, arguments.overwrite)
    _predict(model_of(arguments), files, options_of(arguments), output, arguments.properties)


def _check_output(output: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    if output.exists():
        if any(path.exists() and output.samefile(path) for path in inputs):
            raise FileExistsError(f"{output} is an input; choose another name for the output")
        if not overwrite:
            raise FileExistsError(f"{output} exists already; choose another name, or --overwrite")


def _predict(
    model: "Model",
    files: Sequence[Path],
    options: Options,
    output: Path,
    names: Sequence[str] | None,
) -> None:
    """Write the predictions under a name that says partial, and give them `output` once whole."""
    from ..io.labels import STRESS
    from ..io.writers import WRITERS, holds_constraint
    from ..io.writers.record import ERROR, Record
    from ..units import pretty
    from .job import Job

    if (suffix := output.suffix.lower()) not in WRITERS:
        raise ValueError(f"the name of the output must end in one of {', '.join(WRITERS)}")
    if refusal := model.refusal(names or ()):
        raise ValueError(refusal)
    job, names = Job(model, files, options), names or model.usual_properties
    units = {name: unit for name, unit in model.units.items() if name.removesuffix("_std") in names}
    lost: Counter[str] = Counter()
    written: set[str] = set()

    def record(sample: "Sample", result: "Result | str") -> Record:
        kinds = {
            type(c).__name__ for c in sample.atoms.constraints if not holds_constraint(suffix, c)
        }
        lost.update(kinds)
        if not isinstance(result, str):
            if not sample.atoms.pbc.any():
                result.pop(STRESS.name, None)  # A molecule has none, though it may be in a box.
            written.update(result)
        return Record.of(sample, result, units, model.per_atom)

    records = ([record(*each) for each in chunk] for chunk in job.chunks(names))
    first = next(records)  # an input that cannot be read at all leaves nothing behind
    if not first:
        next(records, None)
    output.parent.mkdir(parents=True, exist_ok=True)
    draft = _partial_name(output)
    try:
        with naming_file(draft):
            WRITERS[suffix](draft, chain([first], records), units)
    except ValueError as error:  # from a broken input, all before which is in the draft
        kept = draft if output.exists() else draft.replace(output)
        raise ValueError(f"{error}. The {job.n_done} structures before it are in {kept}") from error
    draft.replace(output)

    listed = [f"{k} ({pretty(unit)})" if unit else k for k, unit in units.items() if k in written]
    print(f"Wrote {job.n_done} structures to {output}, with {', '.join(listed) or 'no results'}")
    for kind, number in lost.items():
        print(f"Left out the constraint {kind} of {number} structures, which {suffix} cannot hold")
    job.require_success(f"they are in the output, with the cause under {ERROR}")


def _partial_name(output: Path) -> Path:
    """Return a name such as out.partial.xyz that no file has, since that may be earlier work."""
    names = (output.with_suffix(f".partial{n or ''}{output.suffix}") for n in count())
    return next(name for name in names if not name.exists())
