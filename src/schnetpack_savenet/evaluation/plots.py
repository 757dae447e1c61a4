"""These figures use no pyplot, so they need no display and leave the user's own plots alone."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..files import atomic_write
from ..units import pretty
from .errors import SampledErrors

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _save(figure: "Figure", path: Path) -> None:
    with atomic_write(path) as draft:
        figure.savefig(draft, dpi=120)


def plot_errors(
    errors: Mapping[str, SampledErrors], units: Mapping[str, str | None], path: Path
) -> None:
    """Plot each target's predictions against its labels, and below that a histogram of errors."""
    from matplotlib.figure import Figure

    n_columns = min(len(errors), 4)
    n_rows = math.ceil(len(errors) / n_columns)
    figure = Figure(figsize=(4.2 * n_columns, 6.4 * n_rows), layout="constrained")
    grid = figure.add_gridspec(2 * n_rows, n_columns, height_ratios=[2, 1] * n_rows)
    for number, (name, each) in enumerate(errors.items()):
        row, column = divmod(number, n_columns)
        parity = figure.add_subplot(grid[2 * row, column])
        spread = figure.add_subplot(grid[2 * row + 1, column])
        labels, predicted = each.points()
        summary = each.summary()
        unit = pretty(units[name])
        in_unit = f" / {unit}" if unit else ""
        parity.axline((labels[0], labels[0]), slope=1, color="grey", linewidth=0.8, zorder=0)
        parity.ticklabel_format(useOffset=False)
        parity.scatter(labels, predicted, s=8, alpha=0.7 if len(labels) < 500 else 0.3, lw=0)
        parity.set(xlabel=f"label{in_unit}", ylabel=f"prediction{in_unit}")
        title = f"{name}\nMAE {summary['mae']:.3g}, RMSE {summary['rmse']:.3g} {unit}"
        parity.set_title(title, fontsize="medium", parse_math=False)
        spread.hist(predicted - labels, bins=int(np.clip(len(labels) ** 0.5, 10, 60)), log=True)
        spread.axvline(0, color="grey", linewidth=0.8)
        spread.set(xlabel=f"prediction \N{MINUS SIGN} label{in_unit}", ylabel="count")
        for axes in (parity, spread):
            axes.locator_params(axis="x", nbins=4)
    _save(figure, path)


def plot_learning_curve(history: Sequence[Sequence[float]], path: Path) -> None:
    """Plot the training and validation losses against the step.

    Each entry has the step, the mean training loss since the last, and the validation loss.
    """
    from matplotlib.figure import Figure

    steps, training, validation = np.array(history).T
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    marker = "o" if len(steps) < 40 else ""
    axes.semilogy(steps, training, marker=marker, label="training")
    axes.semilogy(steps, validation, marker=marker, label="validation, averaged weights")
    axes.set(xlabel="step", ylabel="loss")
    axes.grid(which="both", alpha=0.25)
    axes.legend()
    _save(figure, path)


def plot_rounds(n_labels: np.ndarray, errors: np.ndarray, tolerance: float, path: Path) -> None:
    """Plot the force errors of `learn` against the number of labels after each round.

    `errors` has for each round the measured and the expected one, in eV/Å, or NaN.
    """
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(n_labels, 1000 * errors[:, 0], "o-", label="on the new labels, before training")
    axes.plot(n_labels, 1000 * errors[:, 1], "x:", label="expected from their novelty")
    axes.axhline(1000 * tolerance, color="grey", linewidth=0.8, label="tolerance")
    axes.set(xlabel="labels", ylabel="force RMSE / meV/Å")
    if np.isfinite(errors).any():
        axes.set_yscale("log")
    axes.grid(which="both", alpha=0.25)
    axes.legend()
    _save(figure, path)
