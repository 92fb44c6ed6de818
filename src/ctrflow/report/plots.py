"""The figures of the report, `compare` and `tune`."""

import base64
import io
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ctrflow.files import atomic

Points = list[dict[str, Any]]
BLUE = "#2563eb"
GREY = "#8b93a1"
HEAT_MAP_FIELDS = 14
# Column names are text: a $ in one must not start a formula. The browser draws the glyphs, of any script.
_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ctrflow",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
styled = matplotlib.rc_context(_STYLE)


def _axes(x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure((4.4, 3.2))
    figure.subplots_adjust(0.17, 0.16, 0.96, 0.96)
    return figure, figure.add_subplot(xlabel=x, ylabel=y)


def _column(points: Points, key: str) -> list[Any]:
    return [point[key] for point in points]


@styled
def data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Glyphs that matplotlib's own font lacks.
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


@styled
def save(figure: Figure, path: Path) -> None:
    with atomic(path) as draft:
        figure.savefig(draft, format="png", dpi=120)


@styled
def curve_plot(points: Points, baseline: float | None) -> Figure:
    """The points' first key against their second, beside a flat `baseline` or else the diagonal."""
    x, y = points[0]
    figure, axes = _axes(x.replace("_", " "), y.replace("_", " "))
    axes.plot(_column(points, x), _column(points, y), color=BLUE, marker="o" if len(points) < 30 else "", markersize=4)
    axes.axline((0, baseline or 0), slope=1 if baseline is None else 0, color=GREY, linestyle=":")
    return figure


@styled
def learning_plot(history: Points) -> Figure:
    figure, axes = _axes("epoch", "logloss")
    for key, label, color in (("train_logloss", "training", GREY), ("valid_logloss", "validation", BLUE)):
        axes.plot(_column(history, "epoch"), _column(history, key), color=color, label=label, marker=".")
    axes.legend(frameon=False)
    return figure


@styled
def trend_plot(days: Points) -> Figure:
    figure = Figure((10, 2.8), layout="constrained")
    axes = figure.add_subplot(ylabel="AUC")
    names = ["".join(filter(str.isprintable, day["day"][-22:])) for day in days]
    axes.plot(names, _column(days, "auc"), color=BLUE, marker="o", label="the champion, on the day")
    axes.plot(names, _column(days, "test_auc"), color=GREY, linestyle=":", label="in its own test")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.legend(frameon=False)
    return figure


@styled
def heat_map(pairs: Points) -> Figure:
    names = list({name: None for pair in pairs for name in pair["fields"]})[:HEAT_MAP_FIELDS]
    grid = np.full((len(names), len(names)), np.nan)
    for pair in pairs:
        if set(pair["fields"]) <= set(names):
            first, second = map(names.index, pair["fields"])
            grid[first, second] = grid[second, first] = pair["strength"]
    figure = Figure((5.4, 4.4), layout="constrained")
    axes = figure.add_subplot()
    labels = ["".join(filter(str.isprintable, name[:22])) for name in names]
    figure.colorbar(axes.imshow(grid, cmap="Blues", vmin=0), label="spread in the logit")
    axes.set_xticks(range(len(names)), labels, rotation=60, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), labels)
    return figure


@styled
def comparison_plot(table: dict[str, dict[str, Any]]) -> Figure:
    figure = Figure((11, 1.2 + 0.32 * len(table)), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    names = list(table)
    for axes, (key, label) in zip(
        panels, {"auc_difference": "AUC", "logloss_difference": "logloss"}.items(), strict=False
    ):
        rows = [table[name][key] for name in names]
        axes.errorbar(
            _column(rows, "value"), names, xerr=[row["high"] - row["value"] for row in rows], fmt="o", color=BLUE
        )
        axes.axvline(0, color=GREY, linestyle=":")
        axes.set_xlabel(f"{label} minus DeepFM's (95% interval)")
    panels[2].barh(names, [table[name]["time_over_lr"] for name in names], color=BLUE)
    panels[2].set_xlabel("training time over LR's")
    return figure


@styled
def sweep_plot(setting: str, points: Points) -> Figure:
    figure = Figure((10, 3.6), layout="constrained")
    for axes, key in zip(figure.subplots(1, 2), ("auc", "logloss"), strict=True):
        axes.plot([str(point["value"]) for point in points], _column(points, key), color=BLUE, marker="o")
        axes.set(xlabel=setting, ylabel=f"validation {key}")
        axes.tick_params("x", rotation=20)
    return figure
