"""`--carry` assigns all states at once."""

import re
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

import tilec
from harness.runs import check_plan_as_c, make_run, run_plan
from tests.command import tilec_command
from tests.models import model
from tilec.ir.evaluate import evaluate

SIZE, RUNS = 600, 4


@dataclass(frozen=True)
class Stream:
    """A model from `x`, `a` and `b` to `p`, `q` and `y`, and the same in NumPy."""

    nodes: str
    step: object
    carry: dict

    @property
    def proto(self):
        inputs, outputs = (", ".join(f"int32[{SIZE}] {name}" for name in names) for names in ("xab", "pqy"))
        return model(f"({inputs}) => ({outputs}) {{ {self.nodes} }}")


BOTH = {"p": "a", "q": "b"}
STREAMS = {
    "delay line": Stream("p = Identity (x) q = Identity (a) y = Sub (x, b)", lambda x, a, b: (x, a, x - b), BOTH),
    "delay line, listed backwards": Stream(
        "p = Identity (b) q = Neg (x) y = Identity (a)", lambda x, a, b: (b, -x, a), {"q": "b", "p": "a"}
    ),
    "swap": Stream("p = Identity (b) q = Identity (a) y = Sub (a, x)", lambda x, a, b: (b, a, a - x), BOTH),
    "its own input": Stream("p = Identity (a) q = Add (b, a) y = Mul (x, b)", lambda x, a, b: (a, b + a, x * b), BOTH),
    "one state into both": Stream("p = Identity (a) q = Identity (a) y = Neg (b)", lambda x, a, b: (a, a, -b), BOTH),
}
PROGRAM = r"""
#include <stdio.h>
#include "network_api.h"

static int32_t values[SIZE];

static void write_input(int input, int start) {
    for (int i = 0; i < SIZE; i++) values[i] = start + i;
    network_write(&network_inputs[input], 0, values, sizeof values);
}

int main(void) {
    if (network_init()) return 1;
    write_input(1, 1000);
    write_input(2, 2000);
    for (int run = 0; run < RUNS; run++) {
        write_input(0, 7 * run);
        if (network_run()) return 1;
        for (int output = 0; output < 3; output++) {
            network_read(&network_outputs[output], 0, values, sizeof values);
            for (int i = 0; i < SIZE; i++) printf("got %d\n", (int)values[i]);
        }
    }
    network_close();
    return 0;
}
"""


def calls(stream):
    """The inputs and outputs of each run of PROGRAM."""
    ramp = np.arange(SIZE, dtype=np.int32)
    states = {"a": ramp + 1000, "b": ramp + 2000}
    for run in range(RUNS):
        inputs = {"x": ramp + 7 * run, **states}
        outputs = dict(zip("pqy", stream.step(**inputs)))
        yield inputs, outputs
        states = {state: outputs[output] for output, state in stream.carry.items()}


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("flags", [{"l1": "1k"}, {"l1": "1k", "l2": "6k"}, {}], ids=["tiled", "in L3", "whole"])
def test_carrying_changes_no_output(name, flags, tmp_path):
    stream = STREAMS[name]
    tilec.plan(stream.proto, carry=stream.carry, **flags).save(tmp_path / "plan.json")
    plan = tilec.load_plan(tmp_path / "plan.json")
    assert not plan.notices
    for inputs, outputs in calls(stream):
        for got in (plan.run(inputs), run_plan(plan, inputs), evaluate(plan.graph, inputs)):
            np.testing.assert_equal(got, outputs)


@pytest.mark.parametrize(("name", "l2"), [*((name, None) for name in STREAMS), ("swap", "6k")])
def test_firmware_keeps_its_state_from_run_to_run(name, l2, tmp_path):
    stream = STREAMS[name]
    inputs, outputs = zip(*calls(stream))
    plan = tilec.plan(stream.proto, carry=stream.carry, inputs=inputs[0], l1="1k", l2=l2)
    assert bool(check_plan_as_c(plan, outputs[0], tmp_path, 0, "host", "SANITIZE=0")["l3_traffic_bytes"]) == bool(l2)
    (tmp_path / "main.c").write_text(f"#define SIZE {SIZE}\n#define RUNS {RUNS}\n{PROGRAM}")
    printed = re.findall(r"got (\S+)", make_run(tmp_path, "host", "SANITIZE=0").stdout)
    assert list(map(int, printed)) == np.ravel([list(run.values()) for run in outputs]).tolist()


def test_two_outputs_cannot_become_one_input():
    with pytest.raises(tilec.TilecError, match="'a' is carried into twice"):
        tilec.plan(STREAMS["swap"].proto, carry={"p": "a", "q": "a"})


def test_each_row_of_a_sweep_starts_from_the_same_state(tmp_path):
    stream = STREAMS["its own input"]
    onnx.save(stream.proto, tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", **next(calls(stream))[0])
    flags = ("--carry", "q=b", "--inputs", tmp_path / "inputs.npz", "--l1", "1k,2k", "--json")
    result = tilec_command("bench", tmp_path / "model.onnx", *flags)
    assert result.status == 0 and [row["status"] for row in result.json["rows"]] == ["ok", "ok"]
