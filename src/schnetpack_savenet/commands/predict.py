"""`savenet predict` and `savenet evaluate`."""

import json
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..data.importing.options import Options
from ..data.importing.samples import Sample, samples
from ..evaluation.plots import plot_errors
from ..evaluation.report import Report
from ..files import by_rename
from ..inference.predictor import Result
from ..inference.streaming import predict_stream
from ..units import pretty
from .writers import ERROR, WRITERS, Record

_MAX_MESSAGES = 20


class _Job:
    def __init__(self, model: Any, files: Sequence[Path], options: Options) -> None:
        for path in files:
            if not path.is_file():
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
    if output.suffix.lower() not in WRITERS:
        raise ValueError(f"the name of the output must end in one of {', '.join(WRITERS)}")
    if refusal := model.refusal(names or ()):
        raise ValueError(refusal)
    job, names = _Job(model, files, options), names or model.usual_properties
    units = {name: unit for name, unit in model.units.items() if name.removesuffix("_std") in names}
    records = ([Record.of(s.origin, s.atoms, r, units) for s, r in c] for c in job.chunks(names))
    first = next(records)  # an input that cannot be read at all leaves the output as it was
    if not first:
        next(records, None)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.unlink(missing_ok=True)
    try:
        WRITERS[output.suffix.lower()](output, chain([first], records), units)
    finally:
        listed = (f"{name} ({pretty(unit)})" if unit else name for name, unit in units.items())
        print(f"Wrote {job.n_done} structures to {output}, with {', '.join(listed)}")
    job.require_success(f"they are in the output, with the cause under {ERROR}")


def evaluate(model: Any, files: Sequence[Path], options: Options, folder: Path) -> None:
    job, report = _Job(model, files, options), Report(model.units)
    for chunk in job.chunks(model.targets, model.targets):
        for sample, result in chunk:
            if not isinstance(result, str):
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
