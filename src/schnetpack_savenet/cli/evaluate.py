"""`savenet evaluate` compares a model with labels."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..files import atomic_write
from .arguments import ALL_OPTIONS, add_model_and_files, add_options, model_of, options_of

HELP = "compare a model with the labels of some files"


def add_arguments(parser: ArgumentParser) -> None:
    add_model_and_files(parser)
    text = "the folder for errors.json and errors.png; default: evaluation"
    parser.add_argument("-o", "--output", type=Path, default=Path("evaluation"), help=text)
    add_options(
        parser, ALL_OPTIONS - {"checks", "split_key", "properties", "property_unit", "per_atom"}
    )


def run(arguments: Namespace) -> None:
    model, folder = model_of(arguments), arguments.output
    from ..evaluation.plots import plot_errors
    from ..evaluation.report import Report
    from .job import Job

    job, report = (
        Job(model, arguments.files, options_of(arguments)),
        Report(model.units, model.targets, model.per_atom),
    )
    for chunk in job.chunks(model.targets, model.targets):
        for sample, result in chunk:
            if sample.left_out:
                print(f"Left out {sample.origin}: {sample.left_out}", file=sys.stderr)
            elif not isinstance(result, str):
                report.add(sample.origin, sample.atoms, result, sample.labels)
    if not report.overall:
        job.require_success("so nothing was evaluated")
        raise ValueError(f"the files have no label for any of {', '.join(model.targets)}")
    with atomic_write(folder / "errors.json") as draft:
        summary = {"targets": report.summary(), "failures": job.failures}
        draft.write_text(json.dumps(summary, indent=2) + "\n")
    plot_errors(report.overall, report.units, folder / "errors.png")
    print(f"{report}\nWrote {folder / 'errors.json'} and {folder / 'errors.png'}")
    job.require_success("the errors above leave them out")
