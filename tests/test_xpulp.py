"""The kernels' real assembly, run under QEMU by the trap handler in runtime/xpulp.c."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tilec
from harness.runs import make_run
from tests.calls import Call, Fixed, model_of
from tests.test_chip_kernels import Layers
from tests.test_runtime import CLANG, PROGRAMS, RISCV_CC, TOOLS, require, write_project
from tilec.ir.evaluate import evaluate
from tilec.kernels.cluster import CLUSTER_HEADERS

pytestmark = pytest.mark.usefixtures("_tuned_kernels")
STATEMENT = re.compile(r"__asm__(?: volatile)?\(")

# Each compiler, with where it keeps floats.
BUILDS = {"gcc": (RISCV_CC, "f"), "clang": (CLANG, "f"), "clang-zfinx": (CLANG, "zfinx")}


def run_with_assembly(folder, build="gcc"):
    compiler, floats = BUILDS[build]
    require("make", compiler, *TOOLS["qemu"])
    shutil.copy(PROGRAMS / "xpulp.c", folder)
    return make_run(folder, "qemu", f"RISCV_CC={compiler}", f"FLOAT={floats}", "CFLAGS=-DTC_XPULP", "LDFLAGS=xpulp.c")


def damage(folder, right, wrong):
    """Writes the headers afresh, with one text replaced."""
    texts = {header.name: header.read_text() for header in CLUSTER_HEADERS}
    assert sum(text.count(right) for text in texts.values()) == 1
    for name, text in texts.items():
        (folder / "runtime" / name).write_text(text.replace(right, wrong))


@pytest.fixture(scope="module")
def instructions(tmp_path_factory):
    """A folder with instructions.c, and what its plain C forms print."""
    require("make", *TOOLS["qemu"])
    folder = tmp_path_factory.mktemp("instructions")
    write_project(folder, "instructions.c")
    plain = make_run(folder, "qemu")
    assert plain.returncode == 0 and plain.stdout, plain.stderr
    return folder, plain.stdout


@pytest.mark.parametrize("build", BUILDS)
def test_each_instruction_and_inner_loop_does_what_its_c_form_says(instructions, tmp_path, build):
    write_project(tmp_path, "instructions.c")
    done = run_with_assembly(tmp_path, build)
    # The handler would add a line for each instruction that it knows and never ran.
    assert (done.returncode, done.stdout) == (0, instructions[1]), done.stderr


FAULTS = {
    "a dot product with other signs": ('"0x57, 1, 0x44"', '"0x57, 1, 0x4C"'),
    "no such instruction": ('"0x33, 0, 0x21"', '"0x33, 0, 0x23"'),
    "a clip one bit short": ("(bits) + 1)", "(bits))"),
    "a loop one instruction short": ("(14+2*", "(13+2*"),
    "a loop one instruction long": ("(9+4*", "(10+4*"),
    "a loop that starts within a word": (".balign 4", ".balign 2"),
    "unsigned weights loaded as signed": ("kind == TC_U8 ? 4", "kind == TC_U8 ? 0"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_wrong_assembly_is_caught(instructions, fault):
    folder, expected = instructions
    damage(folder, *FAULTS[fault])
    done = run_with_assembly(folder, "clang-zfinx")
    assert done.stdout.splitlines()[0] == expected.splitlines()[0], done.stderr  # It was built, and ran.
    assert done.stdout != expected


def as_the_vendors_gcc_reads(folder):
    """The kernels' headers, preprocessed with the names that it defines where floats are in integer registers."""
    require(RISCV_CC)
    write_project(folder, "instructions.c")
    flags = (
        "-E --specs=picolibc.specs -march=rv32imfc -mabi=ilp32 -D__pulp__ -DTC_XPULP -DTC_PLATFORM_QEMU -I. -Iruntime"
    )
    command = [RISCV_CC, *flags.split(), "runtime/tc_products.h"]
    text = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    return text[text.index("tc_encodings.h") :]  # The C library's headers come before.


def test_every_hardware_loop_keeps_the_vendors_gcc_from_making_one_around_it(tmp_path):
    loops = [text for text in re.findall(r"__asm__[^;]*;", as_the_vendors_gcc_reads(tmp_path)) if "0x7B" in text]
    assert loops and all('"lc0"' in text and '"lc1"' in text for text in loops)


def test_the_vendors_gcc_is_given_floats_in_integer_registers(tmp_path):
    text = as_the_vendors_gcc_reads(tmp_path)
    assert "fcvt.w.s" in text and "tc_floats(" not in text
    assert '"f"(' not in text and "fmv." not in text


@pytest.mark.parametrize("target", ["siracusa", "gap9"])
def test_nothing_emitted_has_the_directive_that_the_vendors_assembler_lacks(tmp_path, target):
    tilec.plan("demo:kws-int8", target=target).emit(tmp_path)
    emitted = [path for path in tmp_path.rglob("*") if path.is_file()]
    package = Path(tilec.__file__).parent  # Other models use other kernels, and some of those are written in Python.
    sources = [path for part in ("emit", "kernels") for path in (package / part).rglob("*.*") if path.suffix != ".pyc"]
    assert {"tc_xpulp.h", "tc_products.h"} <= {path.name for path in emitted} & {path.name for path in sources}
    assert [path.name for path in emitted + sources if path.is_file() and b".insn" in path.read_bytes()] == []


def varied_layers():
    """Independent layers that between them need every way to gather rows, multiply them and store results."""
    layers = Layers(0)

    def product(op_type, dtype, shape, weights, **attributes):
        return Call(op_type, layers.values(dtype, *shape), Fixed(layers.values(dtype, *weights)), **attributes)

    return model_of(
        [
            product("ConvInteger", np.int8, (1, 3, 6, 6), (6, 3, 3, 3), pads=[1, 1, 1, 1]),
            product("ConvInteger", np.uint8, (1, 7, 5, 5), (4, 7, 3, 3)),
            product("ConvInteger", np.int8, (1, 8, 5, 5), (8, 8, 3, 3), pads=[1, 1, 1, 1]),
            product("ConvInteger", np.int8, (1, 4, 6, 6), (4, 1, 3, 3), group=4),
            product("Conv", np.float32, (1, 1, 7, 7), (6, 1, 3, 3), pads=[1, 1, 1, 1]),
            product("MatMulInteger", np.int8, (1, 32), (32, 7)),
            product("MatMulInteger", np.int8, (2, 32), (32, 8)),
            Call("MatMul", np.ones((8, 16), np.float16), Fixed(np.arange(128, dtype=np.float16).reshape(16, 8))),
            Call("Sigmoid", layers.values(np.float32, 9)),
            Call("Gemm", layers.values(np.float32, 12, 8), Fixed(layers.values(np.float32, 12, 8)), transA=1),
            Call("MaxPool", layers.values(np.float32, 1, 3, 6, 6), kernel_shape=[2, 2]),
            Call("QuantizeLinear", layers.values(np.float32, 7, 9), *layers.quantization(np.int8, 0.0037)),
            Call("Clip", layers.values(np.int32, 40) >> 22, Fixed(np.int32(-128)), Fixed(np.int32(127))),
            Call("Transpose", layers.values(np.int16, 5, 3, 11), perm=[2, 0, 1]),
        ]
    )


def self_test_passes(folder, build="gcc"):
    done = run_with_assembly(folder, build)
    assert done.returncode == 0 and "PASS" in done.stdout, (done.stdout + done.stderr)[-4000:]
    return done.stdout


def mark_statements(folder):
    """Makes each asm statement note that it was reached. Gives their places, in the order of their numbers."""
    places = []
    for header in CLUSTER_HEADERS:
        name, lines = header.name, header.read_text().splitlines(keepends=True)
        for number, line in enumerate(lines):
            lines[number], found = STATEMENT.subn(rf'\g<0>".4byte 0x6B + ({len(places)} << 12)\\n" ', line)
            places += [f"{name}:{number + 1}"] * found
        (folder / "runtime" / name).write_text("".join(lines))
    return places


def test_a_network_passes_its_self_test_and_reaches_every_asm_statement(tmp_path):
    model, inputs = varied_layers()
    plan = tilec.plan(model, inputs=inputs, engine="cluster")
    plan.emit(tmp_path, expect=evaluate(plan.graph, inputs), atol=1e-5)
    places = mark_statements(tmp_path)
    printed = "".join(self_test_passes(tmp_path, build) for build in BUILDS)
    reached = {places[int(number)] for number in re.findall(r"xpulp: reached (\d+)", printed)}
    assert reached and reached == set(places)


def test_a_tiled_int8_network_passes_its_self_test_unless_an_encoding_is_wrong(tmp_path):
    plan = tilec.plan("demo:kws-int8", l1="16k", engine="cluster")
    plan.emit(tmp_path, expect=evaluate(plan.graph, plan.sample_inputs()), atol=1e-6)
    self_test_passes(tmp_path)
    damage(tmp_path, "kind == TC_S16 ? 0x5C", "kind == TC_S16 ? 0x54")
    done = run_with_assembly(tmp_path)
    assert done.returncode != 0 and "FAIL" in done.stdout, done.stderr
