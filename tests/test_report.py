"""The HTML report, in a real browser."""

import shutil
from contextlib import contextmanager

import onnx
import pytest
from playwright.sync_api import sync_playwright

import tilec
from tests.command import tilec_command
from tests.models import inverted_residual, model, renamed

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
NAMES = {"a": "</script><script>alert(1)</script>", "b": "<b>bold</b>", "y": "=1+1"}
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")


@contextmanager
def opened(path):
    """The page. Leaving it checks that it logged no error and asked for nothing but itself."""
    events = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"]).new_page()
        page.on("console", lambda message: message.type == "error" and events.append(message.text))
        page.on("pageerror", lambda error: events.append(error))
        page.on("dialog", lambda dialog: events.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda request: events.append(request.url))
        page.goto(path.as_uri())
        yield page
    assert events == [path.as_uri()]


@pytest.fixture
def model_file(tmp_path):
    onnx.save(renamed(inverted_residual(), NAMES), tmp_path / "<i>model.onnx")
    return tmp_path / "<i>model.onnx"


def test_a_plans_page_draws_sorts_and_keeps_names_as_text(model_file, tmp_path):
    plan = tilec_command(
        "plan", model_file, "--l1", "32k", "--no-fuse", "--report", tmp_path / "plan.html", "--json"
    ).json
    with opened(tmp_path / "plan.html") as page:
        page.wait_for_selector(".figure .scatterlayer .textpoint")
        assert page.locator(".figure .plot-container").count() == 4
        assert "<i>model.onnx" in page.inner_text("h1")
        drawn = " ".join(page.locator(".textpoint").all_text_contents())
        assert all(name in drawn and name in page.text_content("tbody") for name in NAMES.values())
        cycles = sorted(stage["cycles"] for stage in plan["stages"])
        for wanted in (cycles[::-1], cycles):
            page.get_by_role("button", name="cycles", exact=True).click()
            assert page.locator("tbody td:nth-child(10)").all_text_contents() == [f"{count:,}" for count in wanted]


def test_a_plans_page_says_where_each_layer_runs_and_what_declined_it(tmp_path):
    text = "(float[1,4,12,12] x) => (float[1,4,4,4] y) { y = Conv <group = 4> (x, w) }"
    plan = tilec.plan(model(text, w=(4, 1, 9, 9)), engine="cluster")
    plan.report(tmp_path / "plan.html")
    (conv,) = (layer for stage in plan.stages for layer in stage.layers if layer.declined)
    with opened(tmp_path / "plan.html") as page:
        layers, declined = page.locator("table").all()
        row = layers.locator("tr", has_text=conv.id).locator("td").all_text_contents()
        cells = dict(zip(layers.locator("th").all_text_contents(), row))
        assert (cells["engine"], cells["method"]) == ("cluster", "reduce")
        declined.get_by_role("button", name="why").click()
        assert declined.locator("td").all_text_contents() == [conv.id, "cluster/window", *conv.declined.values()]


def test_a_sweeps_page_plots_cycles_and_traffic(model_file, tmp_path):
    assert tilec_command("bench", model_file, "--l1", "4,16k,32k", "--report", tmp_path / "sweep.html").status == 0
    with opened(tmp_path / "sweep.html") as page:
        page.wait_for_selector(".scatterlayer .point")
        assert page.locator(".scatterlayer .point").count() == 4 and page.locator("tbody tr").count() == 3
        assert "engine" in page.locator("th").all_text_contents()


def test_a_notebook_shows_the_same_page(model_file, tmp_path):
    (tmp_path / "cell.html").write_text(f'<link rel="icon" href="data:,">{tilec.plan(model_file)._repr_html_()}')
    with opened(tmp_path / "cell.html") as page:
        assert "on siracusa" in page.frame_locator("iframe").locator("h1").inner_text()
