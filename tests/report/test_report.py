import shutil

import pytest
from playwright.sync_api import sync_playwright

from ctrflow.data.simulator import NOISE, PLANTED_PAIRS
from ctrflow.pipeline.runner import STAGES
from ctrflow.report.page import write_report
from tests.helpers import clicks, make_project, report, run_stages, shell, write

ATTACK = "<script>alert(1)</script>"
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def test_explain_ranks_what_was_planted_above_noise_and_contributions_add_up(tmp_path):
    settings = {"simulator.rows": 150_000, "train.max_epochs": 4}
    project = run_stages(make_project(tmp_path, None, settings))
    shell(tmp_path, "ctrflow", "explain")
    explained = report(project, "explain")
    columns = [entry["column"] for entry in explained["importance"]]
    assert max(map(columns.index, ["ad_category", "site", "device", "age_group", "position", "price"])) < min(
        map(columns.index, NOISE)
    )
    pairs = [set(pair["fields"]) for pair in explained["pairs"]]
    assert max(pairs.index(set(pair)) for pair in PLANTED_PAIRS) < min(
        i for i, pair in enumerate(pairs) if pair & set(NOISE)
    )
    assert "This data is simulated" in (project.reports / "index.html").read_text()
    shell(tmp_path, "ctrflow", "explain", write(clicks(3), tmp_path / "rows.csv"))
    rows = report(project, "contributions")
    assert [row["base"] + sum(row["contributions"].values()) for row in rows] == pytest.approx(
        [row["logit"] for row in rows], abs=1e-5
    )


@pytest.mark.skipif(not BROWSER, reason="there is no Chromium on the PATH")
def test_the_report_shows_names_as_text_needs_no_network_and_fits_a_phone(tmp_path):
    rows = clicks()
    rows = rows.with_columns(rows["device"].replace("phone", ATTACK)).rename({"device": ATTACK, "site": "$x^{$"})
    project = run_stages(make_project(tmp_path, rows))
    write_report(project, STAGES, None)
    events = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        page.on("dialog", lambda dialog: events.append(dialog.dismiss()))
        page.on("request", lambda request: events.append(request.url))
        page.goto(address := (project.reports / "index.html").as_uri())
        assert page.inner_text("h1") == "Version 1 is the champion" and f"{ATTACK} = {ATTACK}" in page.inner_text(
            "body"
        )
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 6
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert events == [address]
