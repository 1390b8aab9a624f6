"""The SDK form of firmware, under the vendors' assembler and linker. `tests/vendor` stands in for what is not public.

These name your checkouts:

    VENDOR_TOOLCHAIN     GreenWaves-Technologies/gap_gnu_toolchain, which serves both chips
    PULP_SDK_CHECKOUT    pulp-platform/pulp-sdk, for Siracusa
    GAP_SDK_CHECKOUT     GreenWaves-Technologies/gap_sdk, for the headers of GAP9's API
    GAP9_LINKER_SCRIPT   a GAP9.ld; gap_sdk had one in examples/pmsis/features/helloworld_xip
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import tilec
from tests.calls import Call, Fixed, floats, model_of
from tests.cases import parameters
from tests.test_firmware import output_of
from tests.test_runtime import CLANG, TARGETS, make, require

STAND_INS = Path(__file__).parent / "vendor"
GAP_SDK = {"GAP_SDK_HOME": str(STAND_INS / "gap_sdk")}
VARIABLES = {"siracusa": ["PULP_SDK_CHECKOUT"], "gap9": ["GAP_SDK_CHECKOUT", "GAP9_LINKER_SCRIPT"]}
BUILDS = {
    "siracusa": 'source "$PULP_SDK_CHECKOUT/configs/siracusa.sh" && make build PLATFORM=pmsis platform=board io=uart',
    "gap9": "make PLATFORM=pmsis platform=board",
}
PROGRAMS = {"siracusa": "build/pmsis/network/network", "gap9": "build/pmsis/output/network"}
SHARED_L2 = 0x1C010000


def require_checkouts(target):
    for variable in ("VENDOR_TOOLCHAIN", *VARIABLES[target]):
        if variable not in os.environ:
            pytest.skip(f"{variable} does not name the vendor's files")
    require("make", "cmake", CLANG)


def shell(command, folder):
    environment = os.environ | GAP_SDK | {"PULP_RISCV_GCC_TOOLCHAIN": str(STAND_INS)}
    return output_of(
        subprocess.run(["bash", "-c", command], cwd=folder, env=environment, capture_output=True, text=True)
    )


@pytest.fixture(scope="module", params=TARGETS)
def link(request, tmp_path_factory):
    """Gives the address of each symbol of a model's firmware. The folder is shared, so the SDK compiles once."""
    target, folder = request.param, tmp_path_factory.mktemp(request.param)
    require_checkouts(target)

    def symbols(model, **flags):
        tilec.plan(model, target=target, **flags).emit(folder)
        shell(BUILDS[target], folder)
        listed = shell(f'"$VENDOR_TOOLCHAIN/bin/riscv32-unknown-elf-nm" {PROGRAMS[target]}', folder)
        return {name: int(address, 16) for address, name in re.findall(r"^(\w+) \w (\S+)$", listed, re.MULTILINE)}

    return symbols


@pytest.mark.parametrize(
    "case",
    parameters("models", lambda name: name.startswith("mlperf-"))
    + parameters("pulp", lambda name: name.startswith("Models-MLPerf-")),
)
def test_mlperf_models_assemble_and_link(link, case):
    symbols = link(case.model, inputs=case.inputs, input_type=case.input_types, l1="64k")
    assert symbols["network_weights"] >= SHARED_L2
    assert "stage_0" in symbols


def test_libm_and_l3_link(link):
    positive = abs(floats(20)) + 0.5
    calls = [Call("Log", positive), Call("Sin", positive), Call("Pow", positive, floats(20))]
    model, inputs = model_of([*calls, Call("MatMul", floats(4, 96), Fixed(floats(96, 64)))])
    assert {"logf", "sinf", "powf", "pi_fs_read"} <= link(model, inputs=inputs, l1="4k", l2="12k").keys()


MAIN = '#include "network_api.h"\nint main(void) { return network_init() || network_run(); }\n'
APPLICATIONS = {
    "siracusa": (
        "Makefile",
        """include net/network.mk
APP := own
APP_SRCS += main.c $(TILEC_SOURCES)
APP_CFLAGS += $(TILEC_CFLAGS)
APP_LDFLAGS += $(TILEC_LDLIBS)
READFS_FILES += $(abspath $(TILEC_IMAGES))
include $(RULES_DIR)/pmsis_rules.mk
""",
        BUILDS["siracusa"],
    ),
    "gap9": (
        "CMakeLists.txt",
        """cmake_minimum_required(VERSION 3.16)
include($ENV{GAP_SDK_HOME}/utils/cmake/setup.cmake)
project(own C ASM)
include(net/network.cmake)
add_executable(own main.c)
target_link_libraries(own PRIVATE tilec::network)
readfs_add_files(FILES ${TILEC_IMAGES} FLASH ${READFS_FLASH})
setupos(own)
""",
        "KCONFIG_CONFIG=. cmake -B out && cmake --build out",
    ),
}


def plan_with_l3(target):
    model, inputs = model_of([Call("Log", floats(20)), Call("MatMul", floats(4, 96), Fixed(floats(96, 64)))])
    return tilec.plan(model, inputs=inputs, target=target, l1="4k", l2="12k")


@pytest.mark.parametrize("target", TARGETS)
def test_a_library_links_into_the_sdks_own_kind_of_project(target, tmp_path):
    require_checkouts(target)
    file, text, command = APPLICATIONS[target]
    plan_with_l3(target).emit(tmp_path / "net", library=True)
    (tmp_path / file).write_text(text)
    (tmp_path / "main.c").write_text(MAIN)
    shell(command, tmp_path)
    assert any(path.is_file() for path in tmp_path.rglob("own"))


@pytest.mark.parametrize("target", TARGETS)
def test_a_library_links_with_tilecs_rules(target, tmp_path):
    require_checkouts(target)
    plan_with_l3(target).emit(tmp_path / "net", library=True)
    (tmp_path / "Makefile").write_text("SOURCES := main.c\ninclude net/network.mk\ninclude $(TILEC_RULES)\n")
    (tmp_path / "main.c").write_text(MAIN)
    shell(BUILDS[target], tmp_path)
    assert (tmp_path / PROGRAMS[target]).exists()


def test_the_gap_sdk_is_given_options_and_files_as_it_takes_them(tmp_path):
    """This needs nothing of the vendor's."""
    require("make", "cmake")
    folder, output = plan_with_l3("gap9").emit(tmp_path / "a folder"), tmp_path / "a folder" / "build/pmsis/output"
    environment = {"PATH": os.environ["PATH"], "CMAKE_EXPORT_COMPILE_COMMANDS": "1"} | GAP_SDK
    for platform in ("gvsoc", "board"):
        output_of(make(folder, "configure", "PLATFORM=pmsis", f"platform={platform}", env=environment))
        options = (output.parent / "sdk.config").read_text()
        assert re.findall(r"CONFIG_PLATFORM_(\w+)=y", options) == [platform.upper()]
    commands = {Path(x["file"]).name: x["command"] for x in json.loads((output / "compile_commands.json").read_text())}
    for source in ("network_schedule.c", "tc_pmsis.c", "tc_pmsis_l3.c"):
        assert re.findall(r" -O\w", commands[source]) == [" -Os", " -O2"]
    assert (output / "flash" / "network_weights.bin").exists()
