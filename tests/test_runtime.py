"""The C runtime, built and run on each platform through its make fragments, as an emitted folder is."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import tilec
from harness.runs import simulator
from tilec.kernels.cluster import CLUSTER_HEADERS

RUNTIME = Path(tilec.__file__).parent / "emit" / "runtime"
PROGRAMS = Path(__file__).parent / "runtime"
RISCV_CC = os.environ.get("RISCV_CC", "riscv64-unknown-elf-gcc")
CLANG = "clang-19"
GVSOC = simulator("siracusa")
TOOLS = {"host": ["cc"], "qemu": [RISCV_CC, "qemu-system-riscv32"], "gvsoc": [RISCV_CC, GVSOC], "pmsis": ["gvsoc"]}
TARGETS = ("siracusa", "gap9")
# Each platform with Siracusa, and the one that is another machine with GAP9.
MACHINES = [*((platform, "siracusa") for platform in TOOLS), ("gvsoc", "gap9")]
CONFIG = {
    "CORES": 8,
    "DMA_MAX_BYTES": 65535,
    "DMA_MAX_ROW_BYTES": 65535,
    "DMA_MAX_STRIDE_BYTES": 65535,
    "L1_SIZE": 64000,
    "L2_SIZE": 2 << 20,
    "L3_SIZE": 8 << 20,
    "WEIGHT_MEMORY_SIZE": 0,
    "COUNT": 1,
}


def require(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


def require_platform(platform, target="siracusa"):
    require(
        "make", *([RISCV_CC, CLANG, simulator(target)] if (platform, target) == ("gvsoc", "gap9") else TOOLS[platform])
    )
    if platform == "pmsis" and "PULP_SDK_HOME" not in os.environ:
        pytest.skip("pulp-sdk's configs/siracusa.sh has not been sourced")


def write_project(folder, program, *, target="siracusa", images="", **config):
    shutil.copytree(RUNTIME, folder / "runtime")
    for header in CLUSTER_HEADERS:
        shutil.copy(header, folder / "runtime")
    shutil.copy(PROGRAMS / program, folder)
    settings = CONFIG | {f"TARGET_{target.upper()}": 1} | config
    (folder / "tc_config.h").write_text("".join(f"#define TC_{name} {value}\n" for name, value in settings.items()))
    (folder / "Makefile").write_text(
        f"SOURCES := {program}\nTARGET := {target}\nIMAGES := {images}\ninclude runtime/$(PLATFORM).mk\n"
    )


def make(folder, *arguments, env=None):
    command = ["make", "--no-print-directory", "-C", folder, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=env)


def run(folder, platform, *arguments, target="siracusa"):
    require_platform(platform, target)
    return make(folder, "run", f"PLATFORM={platform}", *arguments)


def lines_of_success(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()


@pytest.mark.parametrize("cores", [8, 3, 1])
@pytest.mark.parametrize(("platform", "target"), MACHINES)
def test_double_buffered_pipeline_is_exact_and_counted(tmp_path, platform, target, cores):
    write_project(tmp_path, "pipeline.c", target=target, CORES=cores, L3_SIZE=0)
    counted = f"dma_bytes {2 * 64 * 25 + 3000 + 8 + 208} dma_commands {2 * 8 + 3000 + 4 + 1}"
    assert lines_of_success(run(tmp_path, platform, target=target))[-3:] == [counted, counted, "errors 0"]


@pytest.mark.parametrize("platform", TOOLS)
def test_l3_moves_odd_rows_and_touches_nothing_else(tmp_path, platform):
    write_project(tmp_path, "l3.c", images="image.bin")
    (tmp_path / "image.bin").write_bytes(bytes(index % 199 for index in range(5003)))
    moved = 2 * sum((piece + 1) * (6 if piece % 3 else 1) for piece in range(20))
    assert lines_of_success(run(tmp_path, platform))[-4:] == [f"l3_bytes {moved}", "errors 0"] * 2


@pytest.mark.parametrize("platform", TOOLS)
def test_l3_transfers_past_the_udmas_limits_are_split(tmp_path, platform):
    write_project(tmp_path, "l3_limits.c")
    assert lines_of_success(run(tmp_path, platform))[-1] == "errors 0"


@pytest.mark.parametrize(
    ("safe", "unsafe", "message"),
    [
        ("== TC_L3_MAX_REQUESTS", "== 3", "more than 2 requests are in flight"),
        ("(TC_L3_MAX_BYTES & ~3u)", "(1u << 20)", "a size of 1048576 bytes exceeds the limit"),
        (" || stride > TC_L3_MAX_BYTES", "", "a stride of 1048640 bytes exceeds the limit"),
    ],
)
def test_the_emulated_l3_refuses_a_queue_that_ignores_a_limit(tmp_path, safe, unsafe, message):
    write_project(tmp_path, "l3_limits.c")
    queue = tmp_path / "runtime" / "tc_l3_queue.h"
    queue.write_text(queue.read_text().replace(safe, unsafe))
    assert message in run(tmp_path, "host", "SANITIZE=0").stdout


@pytest.mark.parametrize("platform", ["host", "qemu"])
def test_large_static_data_fits(tmp_path, platform):
    write_project(tmp_path, "large.c", target="gap9")
    assert lines_of_success(run(tmp_path, platform)) == ["last 42"]


@pytest.mark.parametrize("platform", ["gvsoc", "pmsis"])
def test_timer_sees_the_simulated_dma_bandwidth(tmp_path, platform):
    write_project(tmp_path, "costs.c")
    rows = [line.split() for line in lines_of_success(run(tmp_path, platform)) if line.startswith("cycles ")]
    cycles = {name: int(count) for _, name, count in rows}
    assert cycles["in_4096"] - cycles["in_4"] == pytest.approx(4096 / 8, rel=0.1)


EMULATED_FAULTS = {
    "too_long": "257 bytes exceed the limit of 256",
    "long_row": "a row of 129 bytes exceeds the limit of 128",
    "long_stride": "a stride of 65536 bytes exceeds the limit of 65535",
    "ragged": "17 bytes are not a multiple of the row of 8",
    "past_l1": "outside the acquired L1",
    "past_l2": "outside every tc_l2_region",
    "undeclared_l2": "outside every tc_l2_region",
    "past_l3": "outside the acquired L3",
    "unopened_handle": "the handle is not open",
    "seven_handles": "more than 6 handles",
    "interleaved": "back to back",
    "never_waited": "never waited for",
    "source_changed": "changed while it was being copied",
    "early_read": "seen 0xa5",
    "missing_barrier": "seen 0xa5",
    "skipped_barrier": "deadlock",
    "wrong_core": "only be called on cluster core 0",
    "wrong_release": "no block of 1023 bytes",
}
COMMON_FAULTS = {
    "exit_status": "seen 0x0",
    "missing_image": "absent.bin",
    "short_image": "cannot read 256 bytes from short.bin",
}
FAULTS = {
    "host": COMMON_FAULTS | EMULATED_FAULTS | {"kernel_overrun": "heap-buffer-overflow"},
    "qemu": COMMON_FAULTS | EMULATED_FAULTS | {"stack_overflow": "core 0 overflowed its stack", "trap": "mcause"},
    "gvsoc": COMMON_FAULTS | {"stack_overflow": "core 0 overflowed its stack", "trap": "on core 1"},
    "pmsis": COMMON_FAULTS,
}


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    """Runs faults.c with one fault. The folder is shared, so the runtime compiles once per platform."""
    folder = tmp_path_factory.mktemp("faults")
    write_project(folder, "faults.c", images="short.bin", DMA_MAX_BYTES=256, DMA_MAX_ROW_BYTES=128)
    (folder / "short.bin").write_bytes(bytes(100))

    def run_fault(platform, fault, *arguments):
        (folder / "faults.c").write_text(f"#define FAULT {fault}\n" + (PROGRAMS / "faults.c").read_text())
        return run(folder, platform, *arguments)

    return run_fault


@pytest.mark.parametrize("platform", TOOLS)
def test_transfers_exactly_at_the_limits_pass(faults, platform):
    assert lines_of_success(faults(platform, "nothing"))[-1] == "seen 0x0"


@pytest.mark.parametrize(
    ("platform", "fault"), [(platform, fault) for platform in FAULTS for fault in FAULTS[platform]]
)
def test_fault_fails_the_run_and_is_named(faults, platform, fault):
    result = faults(platform, fault)
    assert result.returncode != 0
    assert FAULTS[platform][fault] in result.stdout + result.stderr


@pytest.mark.parametrize("fault", ["exit_status", "stack_overflow", "trap"])
def test_fault_fails_a_simulated_gap9_and_is_named(tmp_path, fault):
    write_project(tmp_path, "faults.c", target="gap9", DMA_MAX_BYTES=256, DMA_MAX_ROW_BYTES=128)
    result = run(tmp_path, "gvsoc", f"CFLAGS=-DFAULT={fault}", target="gap9")
    assert result.returncode != 0
    assert FAULTS["gvsoc"][fault] in result.stdout


def test_sanitizers_can_be_switched_off(faults):
    assert lines_of_success(faults("host", "nothing", "SANITIZE=0")) == ["seen 0x0"]


@pytest.mark.parametrize(
    ("target", "arguments", "tools", "advice"),
    [
        ("siracusa", "PLATFORM=host CC=absent-cc", [], "absent-cc was not found. Install gcc"),
        ("siracusa", "PLATFORM=qemu RISCV_CC=absent-cc", [], "apt install gcc-riscv64-unknown-elf"),
        ("siracusa", "PLATFORM=qemu QEMU=absent-qemu", [RISCV_CC], "apt install qemu-system-misc"),
        ("siracusa", "PLATFORM=gvsoc GVSOC=absent-gvsoc", [RISCV_CC], "on PATH or set GVSOC"),
        ("siracusa", "PLATFORM=gvsoc FLOAT=double", [], "Use f or zfinx"),
        ("siracusa", "PLATFORM=pmsis", [], "configs/siracusa.sh"),
        ("gap9", "PLATFORM=pmsis", [], "the GAP SDK was not found"),
        ("gap9", "PLATFORM=gvsoc GVSOC=absent-gvsoc", [RISCV_CC, CLANG], "on PATH or set GVSOC_GAP9"),
        ("gap9", "PLATFORM=gvsoc FLOAT=f", [], "GAP9 has no float registers"),
        ("gap9", "PLATFORM=gvsoc RISCV_CC=absent-cc", [], "clang-19) or set RISCV_CC"),
        ("gap9", "PLATFORM=gvsoc RISCV_CC=true", [], "true cannot use the FPU with FLOAT=zfinx"),
        ("gap9", "PLATFORM=qemu RISCV_CC=clang-19 RISCV_GCC=absent-gcc", [CLANG], "clang needs its libraries"),
    ],
)
def test_make_says_how_to_get_what_is_missing(tmp_path, target, arguments, tools, advice):
    require("make", *tools)
    write_project(tmp_path, "pipeline.c", target=target)
    result = make(tmp_path, "run", *arguments.split(), env={"PATH": os.environ["PATH"]})
    assert result.returncode != 0
    assert advice in result.stderr
