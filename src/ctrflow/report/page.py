"""reports/index.html: one file, with the verdict first, for every run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ctrflow.config.project import Project
from ctrflow.files import fingerprint, read_json_or, write_json, write_text

TEMPLATE = Path(__file__).with_name("page.html")
_CURVES = ("roc", "precision_recall", "calibration", "lift")
_WRITTEN_BY = {
    "validate": ["validation"],
    "encode": ["encode"],
    "train": ["train", "history"],
    "evaluate": ["metrics", "evaluation", *(f"curves/{name}" for name in _CURVES)],
    "export": ["export"],
    "promote": ["promotion", "explain"],
}


def _verdict(facts: dict[str, Any], failure: dict[str, Any] | None) -> tuple[str, str, list[str]]:
    """-> (good, held or bad; the headline; the reasons)"""
    if failure:
        titles = {3: "The data failed validation", 4: "The gate rejected this model"}
        title = titles.get(failure["exit_code"], f"The run stopped in the {failure['stage']} stage")
        lines = failure["message"].splitlines()
        headed = lines[0].startswith(("Validation failed", "The gate rejected"))
        return "bad", title, [*lines[headed:], "The champion, if there is one, is unchanged."]
    if not (promotion := facts.get("promotion")):
        return "good", "This model passed the gate", ["It was not offered to the registry."]
    event, version = promotion["events"][-1], promotion["version"]
    if version != promotion["champion"]:
        reasons = (
            event["reasons"]
            if event["outcome"] == "held"
            else [f"It was {'rolled back' if event['outcome'] == 'rolled back' else 'replaced'}.", *event["reasons"]]
        )
        return (
            "held",
            f"Version {version} passed the gate, but version {promotion['champion']} is the champion",
            reasons,
        )
    why = (
        f"It is no worse than version {event['against']} on the same rows."
        if event.get("comparison")
        else f"It was {event['outcome']}."
    )
    return (
        "good",
        f"Version {version} is the champion",
        ["It passed the gate.", *[why] * bool(event.get("against")), *event["reasons"]],
    )


def _pairs(project: Project) -> list[dict[str, Any]]:
    from ctrflow.features.dataset import held_out_rows
    from ctrflow.report.explain import pair_strengths
    from ctrflow.scoring.scorer import load

    block = next(held_out_rows(project.encoded, "test"), None)
    return [] if block is None else pair_strengths(load(project.candidate), block)


def _figures(project: Project, facts: dict[str, Any]) -> dict[str, str]:
    from ctrflow.report import plots

    figures = {"Learning curves": plots.learning_plot(facts["history"])} if facts.get("history") else {}
    if facts.get("metrics"):
        panels = {"ROC": None, "Precision and recall": facts["metrics"]["click_rate"], "Calibration": None, "Lift": 1}
        for name, (title, baseline) in zip(_CURVES, panels.items(), strict=True):
            if points := facts.get(f"curves/{name}"):
                figures[title] = plots.curve_plot(points, baseline)
    if facts.get("manifest") and (pairs := _pairs(project)):
        figures["pairs"] = plots.heat_map(pairs)
    return {title: plots.data_uri(figure) for title, figure in figures.items()}


def write_report(project: Project, stages: Sequence[str], failure: dict[str, Any] | None) -> None:
    """Only the files of `stages` are read, since those of later ones are from an earlier run."""
    names = [name for stage in stages for name in _WRITTEN_BY.get(stage, [])]
    facts = {name: read_json_or(project.report(name), None) for name in names}
    if not failure:
        facts["manifest"] = read_json_or(project.candidate / "manifest.json", None)
    status, verdict, reasons = _verdict(facts, failure)
    template, page = TEMPLATE.read_text(encoding="utf-8"), project.reports / "index.html"
    shipped = (facts.get("export") or {}).get("metrics") or facts.get("metrics")
    summary = {"verdict": verdict, "reasons": reasons, "metrics": shipped, "facts": fingerprint(facts, template)}
    if page.exists() and read_json_or(project.report("summary"), None) == summary:
        return
    # Imported late, here and above: a run with nothing new should not wait for the plots.
    from jinja2 import Environment

    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["fixed"] = lambda value, spec=".4f": "n/a" if value is None else format(value, spec)
    view = {
        "status": status,
        "verdict": verdict,
        "reasons": reasons,
        "shipped": shipped,
        "figures": _figures(project, facts),
    }
    write_text(page, environment.from_string(template).render(facts | view))
    write_json(project.report("summary"), summary)
