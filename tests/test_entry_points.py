"""Each public name works as the first thing that a process does with tilec."""

import json
import subprocess
import sys

import onnx

import tilec
from tests.models import model

OWN_OPERATOR = """
@tilec.op("Abs", since={since})
def own(x):
    return x * 3
assert tilec.plan(model).run(dict(x=x))["y"].tolist() == [-3, 6]
"""
FIRST_USES = {
    "plan": "assert tilec.plan(model).run(dict(x=x))['y'].tolist() == [1, 2]",
    "load_plan": "assert tilec.load_plan('plan.json').run(dict(x=x))['y'].tolist() == [1, 2]",
    "prepare": "assert tilec.backend.prepare(model).run([x])[0].tolist() == [1, 2]",
    "is_compatible": "from tilec.backend import is_compatible; assert is_compatible(model)",
    "run_model": "assert tilec.backend.run_model(model, [x])[0].tolist() == [1, 2]",
    "run_node": "assert tilec.backend.run_node(model.graph.node[0], [x])[0].tolist() == [1, 2]",
    "supports_device": "assert tilec.backend.supports_device('CPU')",
    "op over a built-in one": OWN_OPERATOR.format(since=13),
    **{f"import {name}": f"from tilec import {name}" for name in tilec.__all__},
    **{
        module: f"import tilec.{module}"
        for module in ("frontend.primitives", "frontend.routines", "frontend.tensor", "ir.arithmetic")
    },
}
# Forked, so that the libraries are imported only once. tilec is not.
DRIVER = """
import json, os, sys, traceback
import networkx, numba, numpy, onnx, ortools.sat.python.cp_model, pydantic

model, x = onnx.load("model.onnx"), numpy.array([-1, 2], numpy.float32)
for name, code in json.load(sys.stdin).items():
    if not os.fork():
        try:
            exec("import tilec\\n" + code)
            print(json.dumps([name, "works"]), flush=True)
        except BaseException:
            print(json.dumps([name, traceback.format_exc()]), flush=True)
        os._exit(0)
    os.wait()
"""


def test_each_entry_point_works_first(tmp_path):
    onnx.save(model("(float[2] x) => (float[2] y) { y = Abs (x) }"), tmp_path / "model.onnx")
    tilec.plan(tmp_path / "model.onnx").save(tmp_path / "plan.json")
    printed = subprocess.check_output(
        [sys.executable, "-c", DRIVER], input=json.dumps(FIRST_USES), cwd=tmp_path, text=True
    )
    assert dict(map(json.loads, printed.splitlines())) == dict.fromkeys(FIRST_USES, "works")
