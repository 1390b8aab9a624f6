"""Both chips' firmware builds with gcc and with clang, with floats in their own registers or in integer ones."""

import re
import subprocess

import numpy as np
import pytest

import tilec
from harness.node_cases import node_cases
from harness.runs import check_plan_as_c, make_run
from tests.calls import Call, Fixed, floats, integers, model_of
from tests.test_runtime import (
    CLANG,
    RISCV_CC,
    TARGETS,
    lines_of_success,
    make,
    require,
    require_platform,
    run,
    write_project,
)

BUILDS = {"gcc": [f"RISCV_CC={RISCV_CC}"], "clang": [f"RISCV_CC={CLANG}"], "zfinx": ["FLOAT=zfinx"]}
SOFTWARE_FLOATS = re.compile(r"libgcc\.a\((add|sub|mul|div|eq|le|ge|unord)sf\d\.o\)")


@pytest.fixture(scope="module", params=TARGETS)
def plan(request):
    """Each kind of kernel, in floats and in bytes, and calls of libm."""
    x, w = integers(1, 8, 6, 6, high=99, dtype=np.uint8), integers(8, 8, 3, 3, low=-9, dtype=np.int8)
    calls = [
        Call("ConvInteger", x, Fixed(w), pads=[1] * 4),
        Call("ConvInteger", x, Fixed(w[:, :1]), group=8),
        Call("Conv", floats(1, 8, 6, 6), Fixed(floats(8, 8, 3, 3))),
        Call("Conv", floats(1, 8, 6, 6), Fixed(floats(8, 1, 3, 3)), group=8),
        Call("Softmax", floats(3, 20)),
        Call("Round", 9 * floats(20)),
        *(Call(function, abs(floats(20)) + 0.5) for function in ("Sqrt", "Log", "Sin")),
    ]
    model, inputs = model_of(calls)
    return tilec.plan(model, inputs=inputs, target=request.param, l1="8k")


@pytest.mark.parametrize("build", BUILDS)
def test_every_build_passes_under_qemu(plan, build, tmp_path):
    require_platform("qemu")
    require(CLANG)
    check_plan_as_c(plan, None, tmp_path, 0, "qemu", *BUILDS[build])


@pytest.mark.parametrize("compiler", [RISCV_CC, CLANG])
def test_bare_metal_is_built_for_the_fpu_or_refused(plan, compiler, tmp_path):
    require("make", RISCV_CC, compiler)
    done = make(plan.emit(tmp_path), "PLATFORM=gvsoc", f"RISCV_CC={compiler}", "LDFLAGS=-Wl,-Map=map")
    version = int(subprocess.check_output([compiler, "-dumpversion"], text=True).split(".")[0])
    if plan.schedule.target.runtime == "gap9" and version < 13:
        assert "cannot use the FPU" in done.stderr
        assert not list(tmp_path.rglob("*.o"))
    else:
        assert done.returncode == 0, done.stderr
        assert "libgcc.a" in (tmp_path / "map").read_text()
        assert not SOFTWARE_FLOATS.search((tmp_path / "map").read_text())


def test_gcc_compiles_gap9s_bare_metal_form(tmp_path):
    """Debian's gcc is too old to build it for use, but says whether a newer one would accept the source."""
    require("make", RISCV_CC)
    folder = tilec.plan("demo:kws-int8", target="gap9", l1="16k").emit(tmp_path)
    lines_of_success(make(folder, "PLATFORM=gvsoc", f"RISCV_CC={RISCV_CC}", "uses_fpu=yes"))
    assert (folder / "build" / "gvsoc" / "network.elf").exists()


def test_clang_accepts_kernels_that_combine_conditions_without_branches(tmp_path):
    require("make", RISCV_CC, CLANG)
    case = node_cases()["test_roialign_mode_max"]
    folder = tilec.plan(case.model, inputs=case.inputs, target="gap9").emit(tmp_path, expect=case.outputs)
    lines_of_success(make(folder, "PLATFORM=gvsoc", f"RISCV_CC={CLANG}"))


def test_qemu_has_no_float_registers_for_a_zfinx_build(tmp_path):
    require(CLANG)
    write_project(tmp_path, "pipeline.c")
    (tmp_path / "pipeline.c").write_text('int main(void) { __asm__ volatile(".4byte 0x00012007"); } /* flw */\n')
    lines_of_success(run(tmp_path, "qemu"))
    assert re.search(r"mcause: +0x0*2\b", make_run(tmp_path, "qemu", "FLOAT=zfinx").stdout)


def test_libm_gives_the_same_on_the_fpu_of_either_form(tmp_path):
    require(CLANG)
    write_project(tmp_path, "libm.c")
    own_registers, integer_registers = (lines_of_success(run(tmp_path, "qemu", f"FLOAT={x}")) for x in ("f", "zfinx"))
    assert len(own_registers) == len(integer_registers) > 500
    results = [[float(line.split()[-1]) for line in lines] for lines in (own_registers, integer_registers)]
    np.testing.assert_allclose(*results, rtol=3e-7)  # Only the first fuses libm's multiplications and additions.
