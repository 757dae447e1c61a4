"""`savenet predict` and `savenet evaluate`."""

import json
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..evaluation.plots import plot_errors
from ..evaluation.report import Report
from ..files import by_rename, naming_file
from ..inference.predictor import Result
from ..inference.streaming import predict_stream
from ..io.labels import STRESS
from ..io.options import Options
from ..io.samples import Sample, samples
from ..io.writers import WRITERS, holds_constraint
from ..io.writers.record import ERROR, Record
from ..units import pretty

_MAX_MESSAGES = 20


class _Job:
    def __init__(self, model: Any, files: Sequence[Path], options: Options) -> None:
        for path in files:
            if not path.exists():
                raise FileNotFoundError(f"there is no file {path}")
        self.model, self.files, self.options = model, files, options
        self.n_done, self.failures = 0, list[str]()

    def chunks(
        self, names: Collection[str], targets: Mapping[str, str | None] | None = None
    ) -> Iterator[list[tuple[Sample, Result | str]]]:
        stream = chain.from_iterable(samples(path, self.options, targets) for path in self.files)
        with tqdm(unit=" structures", leave=False) as progress:
            for chunk in predict_stream(self.model, stream, names):
                for sample, result in chunk:
                    if isinstance(result, str):
                        self.failures.append(f"{sample.origin}: {result}")
                        if len(self.failures) <= _MAX_MESSAGES:
                            progress.write(self.failures[-1], sys.stderr)
                yield chunk
                self.n_done += len(chunk)
                progress.update(len(chunk))

    def require_success(self, where: str) -> None:
        if self.failures:
            raise ValueError(
                f"{len(self.failures)} of {self.n_done} structures could not be predicted; {where}"
            )


def check_output(output: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    if output.exists():
        if any(path.exists() and output.samefile(path) for path in inputs):
            raise FileExistsError(f"{output} is an input; choose another name for the output")
        if not overwrite:
            raise FileExistsError(f"{output} exists already; choose another name, or --overwrite")


def predict(
    model: Any, files: Sequence[Path], options: Options, output: Path, names: Sequence[str] | None
) -> None:
    """Write the predictions under a name that says partial, and give them `output` once whole."""
    if (suffix := output.suffix.lower()) not in WRITERS:
        raise ValueError(f"the name of the output must end in one of {', '.join(WRITERS)}")
    if refusal := model.refusal(names or ()):
        raise ValueError(refusal)
    job, names = _Job(model, files, options), names or model.usual_properties
    units = {name: unit for name, unit in model.units.items() if name.removesuffix("_std") in names}
    lost: Counter[str] = Counter()

    def record(sample: Sample, result: Result | str) -> Record:
        kinds = {
            type(c).__name__ for c in sample.atoms.constraints if not holds_constraint(suffix, c)
        }
        lost.update(kinds)
        if not isinstance(result, str) and not sample.atoms.pbc.any():
            result.pop(STRESS.name, None)  # a molecule has none, though it may be in a box
        return Record.of(sample, result, units)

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

    listed = (f"{name} ({pretty(unit)})" if unit else name for name, unit in units.items())
    print(f"Wrote {job.n_done} structures to {output}, with {', '.join(listed)}")
    for kind, number in lost.items():
        print(f"Left out the constraint {kind} of {number} structures, which {suffix} cannot hold")
    job.require_success(f"they are in the output, with the cause under {ERROR}")


def _partial_name(output: Path) -> Path:
    """Return a name such as out.partial.xyz that no file has, since that may be earlier work."""
    names = (output.with_suffix(f".partial{n or ''}{output.suffix}") for n in count())
    return next(name for name in names if not name.exists())


def evaluate(model: Any, files: Sequence[Path], options: Options, folder: Path) -> None:
    job, report = _Job(model, files, options), Report(model.units)
    for chunk in job.chunks(model.targets, model.targets):
        for sample, result in chunk:
            if sample.left_out:
                print(f"Left out {sample.origin}: {sample.left_out}", file=sys.stderr)
            elif not isinstance(result, str):
                report.add(sample.origin, sample.atoms, result, sample.labels)
    if not report.overall:
        job.require_success("so nothing was evaluated")
        raise ValueError(f"the files have no label for any of {', '.join(model.targets)}")
    with by_rename(folder / "errors.json") as draft:
        summary = {"targets": report.summary(), "failures": job.failures}
        draft.write_text(json.dumps(summary, indent=2) + "\n")
    plot_errors(report.overall, report.units, folder / "errors.png")
    print(f"{report}\nWrote {folder / 'errors.json'} and {folder / 'errors.png'}")
    job.require_success("the errors above leave them out")
