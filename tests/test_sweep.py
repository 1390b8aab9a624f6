"""`tilec bench`."""

import csv

import onnx
import pytest
from distributed import LocalCluster
from filelock import Timeout

import tilec
from tests.command import refusal, tilec_command
from tests.models import two_convs
from tests.test_runtime import TOOLS, require
from tilec.sweep import measure, runners
from tilec.sweep.rows import Row, mark_front

SWEEP = ("bench", "=1+1.onnx", "--l1", "8,4k,16k", "--buffering", "single,double")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(two_convs(), "=1+1.onnx")
    return tmp_path


def figures(rows):
    return [
        (row["l1"], row["buffering"], row["status"], row["cycles"], row["dma_bytes"], row["pareto"]) for row in rows
    ]


def test_each_combination_is_one_row_in_json_and_csv(folder):
    rows = tilec_command(*SWEEP, "--json", "--csv", "rows.csv").json["rows"]
    assert [row["status"] for row in rows] == ["does not fit"] * 2 + ["ok"] * 4
    assert all(row["counted_dma_bytes"] == row["dma_bytes"] and row["host_seconds"] > 0 for row in rows[2:])
    assert rows[3]["cycles"] == tilec.plan("=1+1.onnx", l1="4k", buffering="double").summary()["cycles"]
    stored = list(csv.DictReader((folder / "rows.csv").read_text().splitlines()))
    assert stored == [
        {key: "" if x is None else str(x) for key, x in row.items()} | {"model": "'=1+1.onnx"} for row in rows
    ]
    printed = tilec_command(*SWEEP, "--csv", "rows.csv", terminal=True).out
    assert max(map(len, printed.splitlines())) <= 80 and "…" not in printed and "does not fit" in printed


def test_the_front_and_its_knee_are_marked():
    flags = dict.fromkeys(
        ("model", "target", "l1", "l2", "l3", "objective", "buffering", "engine", "requantize", "worker", "key"), ""
    )
    points = [(1000, 900), (2000, 200), (2000, 300), (8000, 190), (64000, 189), (64001, 189)]
    rows = [Row(**flags, l1_bytes=l1_bytes, cycles=cycles) for l1_bytes, cycles in points]
    mark_front(rows)
    assert [row.pareto for row in rows] == [True, True, False, True, True, False]
    assert [row.knee for row in rows] == [False, True, False, False, False, False]


def test_an_interrupted_sweep_resumes(folder, monkeypatch):
    measured = []

    def interrupted(subject, job):
        measured.append(job)
        if len(measured) == 4:
            raise KeyboardInterrupt
        return measure.measure(subject, job)

    monkeypatch.setattr(runners, "measure", interrupted)
    assert tilec_command(*SWEEP, "--csv", "rows.csv").status == 130
    with (folder / "rows.csv").open("a") as file:
        file.write("a row that was cut sh")
    resumed = tilec_command(*SWEEP, "--csv", "rows.csv", "--json")
    assert "3 rows are taken" in resumed.err and len(measured) == 7 and len(resumed.json["rows"]) == 6
    assert resumed.json["rows"][0]["model"] == "=1+1.onnx"


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ([], ["auto"]),
        (["Auto, CLUSTER,auto"], ["auto", "cluster"]),
        (["auto,cluster", "conv2 = cluster"], ["auto,conv2=cluster", "cluster,conv2=cluster"]),
        (["conv2=auto,conv2=cluster"], ["auto,conv2=auto", "auto,conv2=cluster"]),
        (["cluster,conv2=auto,conv1=auto"], ["cluster,conv1=auto,conv2=auto"]),
    ],
)
def test_each_choice_of_engines_is_a_row(given, wanted):
    flags = [word for text in given for word in ("--engine", text)]
    rows = tilec_command("bench", "=1+1.onnx", *flags, "--json", "--csv", "rows.csv").json["rows"]
    assert [row["engine"] for row in rows] == wanted and len({row["key"] for row in rows}) == len(wanted)
    table = tilec_command("bench", "=1+1.onnx", *flags, "--csv", "rows.csv")
    assert f"{len(wanted)} rows are taken" in table.err
    assert len(wanted) == 1 or all(f" {word} " in table.out for word in ("engine", *wanted))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("auto,npu", "'npu' is unknown"),
        ("conv1=npu", "'npu' is unknown"),
        (",", "names no engine"),
        ("conv1=auto,cluster", "ambiguous"),
        ("conv9=cluster", "no layer 'conv9'"),
    ],
)
def test_a_wrong_engine_is_refused(text, message):
    assert message in refusal("bench", "=1+1.onnx", "--engine", text)


def test_a_foreign_csv_and_an_ambiguous_list_are_refused(folder):
    (folder / "mine.csv").write_text("a,b\n")
    assert "give --csv a new file" in refusal(*SWEEP, "--csv", "mine.csv")
    assert (folder / "mine.csv").read_text() == "a,b\n"
    assert "ambiguous" in refusal("bench", "=1+1.onnx", "--l1", "64,000")


def test_differing_outputs_fail_the_sweep(monkeypatch):
    real = measure.evaluate
    monkeypatch.setattr(measure, "_references", {})
    monkeypatch.setattr(measure, "evaluate", lambda *given: {"y": real(*given)["y"] + 0.01})
    result = tilec_command("bench", "=1+1.onnx", "--json")
    assert result.status == 1 and result.json["rows"][0]["status"] == "outputs differ"


def test_nothing_else_is_timed_while_a_row_is(monkeypatch):
    def times(*_):
        with pytest.raises(Timeout):
            measure.timing_lock().acquire(timeout=0)
        return [1.0]

    monkeypatch.setattr(measure, "_times", times)
    assert tilec_command("bench", "=1+1.onnx", "--json").json["rows"][0]["host_seconds"] == 1


def test_processes_and_a_dask_cluster_give_the_same_rows():
    alone, pooled = (tilec_command(*SWEEP, "--json", "--jobs", jobs).json["rows"] for jobs in (1, 2))
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        spread = tilec_command(*SWEEP, "--json", "--scheduler", cluster.scheduler_address).json["rows"]
        address = cluster.scheduler_address
    assert figures(alone) == figures(pooled) == figures(spread)
    assert {row["worker"] for row in spread} <= {"0", "1"}
    assert alone[0]["worker"] not in {row["worker"] for row in pooled}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runners, "_CONNECT_SECONDS", 1)
        assert "cannot reach" in refusal(*SWEEP, "--scheduler", address)


def test_a_layer_is_measured_beside_its_runners_up_and_the_users_tiling():
    arguments = ("bench", "=1+1.onnx", "--l1", "16k", "--no-fuse", "--layer", "conv2", "--tile", "conv2:h=1,w=3")
    rows = tilec_command(*arguments, "--json").json["rows"]
    assert [row["origin"] for row in rows] == ["solver", *["runner-up"] * 4, "yours"]
    assert len({row["tile"] for row in rows}) == 6 and rows[-1]["tile"].startswith("conv2:h=1,w=3,")
    assert rows[0]["cycles"] == min(row["cycles"] for row in rows) and all(row["layer_host_seconds"] for row in rows)
    assert (
        tilec.plan("=1+1.onnx", l1="16k", no_fuse=True, tile=rows[2]["tile"]).summary()["cycles"] == rows[2]["cycles"]
    )
    assert "no layer 'conv7'" in refusal("bench", "=1+1.onnx", "--layer", "conv7")


def test_gvsoc_adds_simulated_cycles():
    require("make", *TOOLS["gvsoc"])
    (row,) = tilec_command("bench", "=1+1.onnx", "--l1", "16k", "--gvsoc", "--json").json["rows"]
    assert row["simulated_cycles"] > row["cycles_bound"]
