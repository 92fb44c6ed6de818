"""reports/index.html: one file, with the verdict first, for every run."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctrflow.bundle.record import read_record
from ctrflow.config.project import Project
from ctrflow.files import fingerprint, read_json_or, write_json, write_text
from ctrflow.report.trend import Trend, trend, windows
from ctrflow.report.verdict import Failure, headline, write_promotion

if TYPE_CHECKING:
    from jinja2 import Template
    from matplotlib.figure import Figure

TEMPLATE = Path(__file__).with_name("page.html")
_CURVES = {"roc": "ROC", "precision_recall": "Precision and recall", "calibration": "Calibration", "lift": "Lift"}
_WRITTEN_BY = {
    "validate": ["validation"],
    "encode": ["encode"],
    "train": ["train", "history"],
    "evaluate": ["metrics", "evaluation", *(f"curves/{name}" for name in _CURVES)],
    "export": ["export"],
    "promote": ["promotion", "explain"],
}
Reports = dict[str, Any]
"""The contents of the run's JSON reports, by name."""


def _pairs(project: Project) -> list[dict[str, Any]]:
    from ctrflow.features.dataset import held_out_rows
    from ctrflow.report.explain import pair_strengths
    from ctrflow.scoring.scorer import load

    block = next(held_out_rows(project.encoded, "test"), None)
    return [] if block is None else pair_strengths(load(project.candidate), block)


def _curve_plots(curves: dict[str, Any], rate: float) -> dict[str, "Figure"]:
    from ctrflow.report import plots

    baselines = {"precision_recall": rate, "lift": 1}
    return {
        title: plots.curve_plot(curves[name], baselines.get(name)) for name, title in _CURVES.items() if curves[name]
    }


def _label_figures(reports: Reports) -> dict[str, dict[str, str]]:
    """The curves of each label beside the click."""
    from ctrflow.report import plots

    figures = {}
    for name, details in (reports.get("evaluation") or {}).get("more_labels", {}).items():
        drawn = _curve_plots(details["curves"], reports["metrics"]["more_labels"][name]["click_rate"])
        figures[name] = {title: plots.data_uri(figure) for title, figure in drawn.items()}
    return figures


def _figures(project: Project, reports: Reports) -> dict[str, str]:
    # Imported late, here and above: a run with nothing new should not wait for the plots.
    from ctrflow.report import plots

    figures = {}
    if reports.get("history"):
        figures["Learning curves"] = plots.learning_plot(reports["history"])
    if reports.get("metrics"):
        curves = {name: reports.get(f"curves/{name}") for name in _CURVES}
        figures |= _curve_plots(curves, reports["metrics"]["click_rate"])
    if reports.get("manifest") and (pairs := _pairs(project)):
        figures["pairs"] = plots.heat_map(pairs)
    return {title: plots.data_uri(figure) for title, figure in figures.items()}


def _trend_plot(over_time: Trend) -> str | None:
    if len(over_time.days) < 2:
        return None
    from ctrflow.report import plots

    return plots.data_uri(plots.trend_plot(over_time.days))


def _template() -> "Template":
    from jinja2 import Environment, FileSystemLoader

    environment = Environment(
        loader=FileSystemLoader(TEMPLATE.parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["fixed"] = lambda value, spec=".4f": "n/a" if value is None else format(value, spec)
    return environment.from_string(TEMPLATE.read_text(encoding="utf-8"))


def write_report(project: Project, stages: Sequence[str], failure: Failure | None) -> None:
    """Only the files of `stages` are read, since those of later ones are from an earlier run."""
    names = [name for stage in stages for name in _WRITTEN_BY.get(stage, [])]
    reports = {name: read_json_or(project.report(name), None) for name in names}
    if not failure:
        reports["manifest"] = read_json_or(project.candidate / "manifest.json", None)
    offered = (reports.get("promotion") or {}).get("id")
    if reports.get("encode"):
        reports["windows"] = windows(read_json_or(project.validated, {}).get("splitter", {}).get("cuts", []))
    record = read_record(project.registry)
    over_time = trend(record)
    top = headline(record, offered, failure)
    shipped = (reports.get("export") or {}).get("metrics") or reports.get("metrics")
    summary = asdict(top) | {
        "metrics": shipped,
        "offered": offered,
        "failure": asdict(failure) if failure else None,
        "facts": fingerprint(reports, asdict(over_time), TEMPLATE.read_text(encoding="utf-8")),
    }
    page = project.reports / "index.html"
    if page.exists() and read_json_or(project.report("summary"), None) == summary:
        return
    plotted = {
        "figures": _figures(project, reports),
        "label_figures": _label_figures(reports),
        "trend_plot": _trend_plot(over_time),
    }
    write_text(page, _template().render(reports, **asdict(top), **plotted, shipped=shipped, trend=over_time))
    write_json(project.report("summary"), summary)


def restate_champion(project: Project, failure: Failure | None = None) -> None:
    """After a change in the registry, rewrite the headline and the trend. The run's own figures stay as they are."""
    record = read_record(project.registry)
    promoted = read_json_or(project.report("promotion"), {}).get("id")
    for version in record.versions:
        if version.id == promoted:
            write_promotion(project, version, record.champion)
    page = project.reports / "index.html"
    summary = read_json_or(project.report("summary"), None)
    if not summary or not page.exists():
        return
    if not failure and summary.get("failure"):
        failure = Failure(**summary["failure"])
    top = headline(record, summary.get("offered", promoted), failure)
    over_time = trend(record)
    new_page = _template().render(asdict(top), trend=over_time, trend_plot=_trend_plot(over_time))
    text = page.read_text(encoding="utf-8")
    for tag in ("title", "header", "section"):
        # Users' text is escaped, so each tag is in the page once. An earlier release's page has no section.
        element = re.compile(f"<{tag}.*?</{tag}>", re.DOTALL)
        for old in element.findall(text):
            text = text.replace(old, element.findall(new_page)[0])
    write_text(page, text)
    write_json(project.report("summary"), summary | asdict(top))
