"""`savenet info` describes a model."""

import textwrap
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from .arguments import add_model, importing, trusted_of

if TYPE_CHECKING:
    from ..inference.loading import Model

HELP = "say what a model predicts, and how well"


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)


def run(arguments: Namespace) -> None:
    with importing():
        from ..inference.loading import load_model
        from ..inference.model_file import card_of

    print(_describe(load_model(arguments.model, "cpu", trusted=trusted_of(arguments))))
    if card := card_of(arguments.model):
        print(f"\n{card}", end="")


def _describe(predictor: "Model") -> str:
    from ase.data import chemical_symbols

    from ..inference.domain import describe_zero
    from ..units import pretty

    description, record = predictor.description, predictor.description.record
    settings = dict(description.architecture["representation"])
    name = settings.pop("_target_").rpartition(".")[2]
    sizes = ("order", "n_channels", "n_atom_basis", "n_interactions", "geometry", "bonds")
    n_parameters = sum(parameter.numel() for parameter in predictor.model.parameters())
    reach = f"{description.cutoff:g} {pretty(description.distance_unit)}"
    rows = {
        "model": ", ".join([name, *(f"{k}={settings[k]}" for k in sizes if k in settings)]),
        "size": f"{n_parameters:,} parameters",
        "predicts": ", ".join(
            f"{key} ({pretty(unit)})" if unit else key for key, unit in predictor.units.items()
        ),
        "elements": ", ".join(chemical_symbols[number] for number in description.elements),
        "cutoff": f"{settings['n_interactions']} bonds" if name == "CCN" else reach,
        **{
            key.replace("_", " "): ", ".join(f"{value:g}" for value in values)
            for key, values in description.conditions.items()
        },
        "trained on": "not recorded",
    }
    if "data" in record:
        rows["trained on"] = f"{record['n_train']:,} structures of {record['data']}"
    if description.equilibrium_only:
        rows["trained on"] += "; all are at equilibrium, so forces are not fit for dynamics"
    if teacher := record.get("teacher"):
        rows["taught first by"] = f"{teacher['name']}, on {teacher['n_frames']:,} sampled frames"
    if "parent" in record:
        rows["fine-tuned from"] = "; ".join([record["parent"], *record["fine_tuning"]])
    if zero := describe_zero(description):
        rows["zero of energy"] = zero
    lines = [
        textwrap.fill(text, 100, initial_indent=f"{key:<19}", subsequent_indent=" " * 19)
        for key, text in rows.items()
    ]
    errors = record.get("test_errors", {})
    lines.append(
        f"{'test errors':<19}"
        + (f"on {record['n_test']:,} structures" if errors else "not recorded")
    )
    for key, each in errors.items():
        unit = pretty(description.units[key])
        for kind, per in [("", ""), ("_per_atom", "/atom")]:
            if f"mae{kind}" in each:
                mae, rmse = each[f"mae{kind}"], each[f"rmse{kind}"]
                lines.append(f"  {key:<28}MAE {mae:<11.4g}RMSE {rmse:<11.4g}{unit}{per}")
    return "\n".join(lines)
