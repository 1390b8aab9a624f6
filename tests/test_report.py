"""The HTML report, in a real browser."""

import re
import shlex
import shutil
from collections import Counter
from contextlib import contextmanager
from itertools import accumulate

import onnx
import pytest
from playwright.sync_api import sync_playwright

import tilec
from tests.command import tilec_command
from tests.models import inverted_residual, model, renamed
from tilec.report.lanes import DMA, lanes

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
NAMES = {"a": "</script><script>alert(1)</script>", "b": "<b>bold</b>", "y": "=1+1"}
BLOCK_KEYS = ("customdata", "x", "width", "base")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")


@pytest.fixture(scope="module")
def opened():
    """Opens a page in a window of 1280 pixels. It must log no error, and ask for nothing but itself."""

    @contextmanager
    def open_page(path):
        events, page = [], browser.new_page(viewport={"width": 1280, "height": 900})
        page.on("console", lambda message: message.type == "error" and events.append(message.text))
        page.on("pageerror", lambda error: events.append(error))
        page.on("dialog", lambda dialog: events.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda request: events.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert not any(
            page.locator(".scroll:has(table)").evaluate_all("x => x.map(y => y.scrollWidth - y.clientWidth)")
        )
        page.close()
        assert events == [path.as_uri()]

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        yield open_page


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def rows(part):
    """Each cell has its lines joined by spaces."""
    headers = part.locator("th").all_text_contents()
    script = "rows => rows.map(x => [...x.cells].map(cell => [...cell.children].map(y => y.textContent).join(' ')))"
    return [dict(zip(headers, cells)) for cells in part.locator("tbody tr").evaluate_all(script)]


def traces(part):
    part.locator(".main-svg").first.wait_for()
    return part.locator(".figure").evaluate("x => x.data")


def planned(path, *arguments):
    return tilec_command("plan", *arguments, "--report", path, "--json").json


@pytest.fixture
def model_file(tmp_path):
    onnx.save(renamed(inverted_residual(), NAMES), tmp_path / "<i>model.onnx")
    return tmp_path / "<i>model.onnx"


def test_a_plans_page_sorts_fused_groups_whole_and_keeps_names_as_text(opened, model_file, tmp_path):
    text = "(float[1,8,32,32] x) => (float[1,8] y) { a = Conv (x, w) b = Conv (a, v) y = Det (b) }"
    onnx.save(renamed(model(text, w=(48, 8, 1, 1), v=(8, 48, 1, 1)), NAMES), model_file)
    plan = planned(tmp_path / "plan.html", model_file, "--l1", "32k", "--objective", "traffic")
    stages = sorted((x["cycles"], " ".join(layer["id"] for layer in x["layers"])) for x in plan["stages"])
    assert any(" " in ids for _, ids in stages) and len(stages) > 1
    with opened(tmp_path / "plan.html") as page:
        page.wait_for_selector(".figure .scatterlayer .textpoint")
        assert "<i>model.onnx" in page.inner_text("h1")
        drawn, layers = " ".join(page.locator(".textpoint").all_text_contents()), section(page, "Layers")
        assert all(name in drawn and name in layers.text_content() for name in NAMES.values())
        assert NAMES["b"] in page.locator(".bartext").all_text_contents()
        for wanted in (stages[::-1], stages):
            layers.get_by_role("button", name="cycles", exact=True).click()
            assert [(x["cycles"], x["layer"]) for x in rows(layers)] == [(f"{n:,}", ids) for n, ids in wanted]


def test_the_l2_peak_of_a_residual_network_names_each_owner_of_a_block(opened, tmp_path):
    text = """(float[1,2,16,16] x) => (float[1,1,16,16] y) {
        skip = Conv (x, w1)
        inner = Conv (skip, w2)
        branch = Conv (inner, w3)
        sum = Add (branch, skip)
        y = Conv (sum, w4)
    }"""
    proto = model(text, w1=(16, 2, 1, 1), w2=(8, 16, 1, 1), w3=(16, 8, 1, 1), w4=(1, 16, 1, 1))
    proto.graph.node[1].name = "/block/squeeze"
    onnx.save(proto, tmp_path / "model.onnx")
    plan = planned(tmp_path / "plan.html", tmp_path / "model.onnx", "--l1", "4k", "--no-fuse", "--objective", "memory")
    peak = plan["l2_peak"]
    assert {x["name"]: x["bytes"] for x in peak["tensors"]} == {"skip": 16384, "inner": 8192}
    assert peak["bytes"] == plan["l2_bytes"]
    with opened(tmp_path / "plan.html") as page:
        arena = section(page, "L2 arena")
        (blocks,) = traces(arena)
        listed = [(x["tensor"], x["address"], x["bytes"]) for x in rows(arena)]
        assert listed == [(x["name"], f"{x['offset']:,}", f"{x['bytes']:,}") for x in peak["tensors"]]
        drawn = {name: (x - w / 2, x + w / 2, y) for name, x, w, y in zip(*map(blocks.get, BLOCK_KEYS))}
        start, stop = arena.locator(".figure").evaluate("x => [x.layout.shapes[0].x0, x.layout.shapes[0].x1]")
        assert start == sum(stage["cycles"] for stage in plan["stages"][: peak["stage"]])
        assert {name for name, (first, last, _) in drawn.items() if first < stop and last > start} == {"skip", "inner"}
        assert drawn["skip"][1:] == (drawn["sum"][0], drawn["sum"][2])
        assert "peak: 24,576 bytes" in arena.text_content()
        assert rows(section(page, "Layers"))[-3]["node"] == "/block/squeeze"


def test_a_loop_shows_its_steps_and_what_each_moves(opened, tmp_path):
    text = "(float[7,1,8] x) => (float[7,1,1,32] y) { y = RNN <hidden_size = 32> (x, w, r) }"
    onnx.save(model(text, w=(1, 32, 8), r=(1, 32, 32)), tmp_path / "model.onnx")
    plan = planned(tmp_path / "plan.html", tmp_path / "model.onnx", "--l1", "2k", "--l2", "3M")
    (loop,), inside = plan["loops"], [stage for stage in plan["stages"] if stage["runs"] == 7]
    cycles, moved = (sum(stage[key] for stage in inside) // 7 for key in ("cycles", "dma_bytes"))
    assert (loop["steps"], loop["step_cycles"], sum(loop["step_moves"].values())) == (7, cycles, moved)
    with opened(tmp_path / "plan.html") as page:
        (row,) = rows(section(page, "Loops and branches"))
        assert (row["steps"], row["cycles a step"], row["DMA a step"]) == ("7", f"{cycles:,}", f"{moved:,}")
        assert f"weights of {inside[0]['layers'][0]['id']}: 4,096" in row["what a step moves"]
        page.get_by_text(f"loop #1: 7 steps of {cycles:,} cycles").wait_for()
        assert page.inner_text("code").endswith("--l1 2k --l2 3M") and "--l2 3M is a what-if" in page.inner_text("body")


def test_weights_that_stay_in_l1_take_their_time_once_in_a_loop():
    text = "(float[40,1,8] x) => (float[] y) { y = GRU <hidden_size = 48, linear_before_reset = 1> (x, w, r) }"
    plan = tilec.plan(model(text, w=(1, 144, 8), r=(1, 144, 48)))
    starts = [0, *accumulate(stage.cycles for stage in plan.stages)]
    kept = [bar.cycles for bar in lanes(plan.planned, starts)[DMA] if "first step only" in bar.what]
    assert 0.5 < max(kept) / (4 * 144 * 48 / plan.schedule.target.dma.bytes_per_cycle) < 2


def test_each_actor_has_a_lane_and_the_charts_zoom_together(opened, tmp_path):
    plan = planned(tmp_path / "plan.html", "demo:autoencoder-int8", "--target", "gap9", "--l1", "16k", "--l2", "128k")
    with opened(tmp_path / "plan.html") as page:
        timeline, moved = section(page, "Timeline"), Counter()
        bars = [bar for trace in traces(timeline) for bar in zip(trace["y"], trace["hovertext"])]
        for lane, text in bars:
            moved[lane] += sum(int(size.replace(",", "")) for size in re.findall(r": ([\d,]+) bytes", text))
        assert moved == {"layers": 0, "cores": 0, "ne16": 0, "DMA": plan["dma_bytes"], "L3": plan["l3_traffic_bytes"]}
        assert {lane for lane, _ in bars} == {"layers", "cores", "ne16", "DMA", "L3"}
        shortest = min(range(len(plan["stages"])), key=lambda place: plan["stages"][place]["cycles"])
        span = [sum(stage["cycles"] for stage in plan["stages"][:stop]) for stop in (shortest, shortest + 1)]
        name = timeline.locator(".bartext").get_by_text(plan["stages"][shortest]["layers"][0]["id"], exact=True)
        assert not name.count()
        page.locator(".time").last.evaluate("(x, span) => void Plotly.relayout(x, {'xaxis.range': span})", span)
        name.wait_for()
        assert page.locator(".time").evaluate_all("x => x.map(y => y.layout.xaxis.range)") == [span] * 3


def test_a_plans_page_says_where_each_layer_runs_what_declined_it_and_what_does_not_fit(opened, tmp_path):
    text = "(float[1,4,512,256] x) => (float[1,4,504,248] y) { y = Conv <group = 4> (x, w) }"
    plan = tilec.plan(model(text, w=(4, 1, 9, 9)), engine="cluster", l2="16M")
    plan.report(tmp_path / "plan.html")
    (conv,) = (layer for stage in plan.stages for layer in stage.layers if layer.declined)
    with opened(tmp_path / "plan.html") as page:
        (cells,) = (row for row in rows(section(page, "Layers")) if conv.id in row["layer"])
        assert "cluster" in cells["engine"] and "reduce" in cells["method"]
        (why,) = conv.declined.values()
        assert rows(section(page, "Notes")) == [{"layer": conv.id, "method": "cluster/window", "why": why}]
        assert "does not fit the target's 1792k" in page.inner_text(".alarming")


def test_a_sweeps_page_sorts_sizes_and_each_command_gives_its_row(opened, model_file, tmp_path):
    flags = "--l1", "4,1M,16k", "--target", "gap9", "--no-fuse", "--tile", "conv1:h=4"
    swept = tilec_command("bench", model_file, *flags, "--report", tmp_path / "sweep.html", "--json").json["rows"]
    with opened(tmp_path / "sweep.html") as page:
        page.wait_for_selector(".scatterlayer .point")
        table = section(page, "Rows").first
        assert page.locator(".scatterlayer .point").count() == 4
        commands = [row["command"] for row in rows(table)]
        assert "16k" in page.locator(".xtick").all_text_contents()
        assert traces(section(page, "Cycles against"))[0]["hovertext"][0].startswith("--l1 16k")
        table.get_by_role("button", name="--l1").click()
        assert [row["--l1"] for row in rows(table)] == ["1M", "16k", "4"]
    for row, command in zip(swept[1:], commands[1:], strict=True):
        again = tilec_command(*shlex.split(command)[1:], "--json").json
        assert all(again[key] == row[key] for key in ("target", "cycles", "l1_bytes", "dma_bytes"))


def test_a_layers_sweep_plots_that_layers_cycles(opened, model_file, tmp_path):
    flags = "--l1", "16k", "--no-fuse", "--layer", "conv1", "--report", tmp_path / "sweep.html", "--json"
    swept = tilec_command("bench", model_file, *flags).json["rows"]
    with opened(tmp_path / "sweep.html") as page:
        assert traces(section(page, "The layer's cycles"))[0]["x"] == [row["layer_cycles"] for row in swept]


def test_a_notebook_shows_the_same_page(opened, model_file, tmp_path):
    (tmp_path / "cell.html").write_text(f'<link rel="icon" href="data:,">{tilec.plan(model_file)._repr_html_()}')
    with opened(tmp_path / "cell.html") as page:
        assert "on siracusa" in page.frame_locator("iframe").locator("h1").inner_text()
