"""`emit --library`: what an application links, built by the application's own Makefile or CMakeLists.txt."""

import re
import shlex
import subprocess
from unittest import mock

import numpy as np
import pytest

import tilec
from harness.runs import make_run
from tests.calls import Call, Fixed, integers, model_of, parsed
from tests.command import tilec_command
from tests.test_docs import blocks
from tests.test_firmware import output_of
from tests.test_runtime import MACHINES, make, require, require_platform

DOUBLER = "g (int32[96] x) => (int32[96] y) { y = Add(x, x) }"
WEIGHTS = integers(96, 64, dtype=np.int32)
MAIN = r"""
#include <stdio.h>
#include "doubler_api.h"
#include "mixer_api.h"
#include "tc_runtime.h"

static int32_t values[96] TC_L2_DATA;

int main(void) {
    if (doubler_init() || mixer_init()) return 1;
    for (int index = 0; index < 96; index++) values[index] = index;
    doubler_write(&doubler_inputs[0], 0, values, sizeof values);
    if (doubler_run()) return 2;
    mixer_write(&mixer_inputs[0], 0, doubler_outputs[0].data, sizeof values);
    if (mixer_run()) return 3;
    mixer_read(&mixer_outputs[0], 0, values, mixer_outputs[0].bytes);
    printf("got %d\n", (int)values[63]);
    doubler_close();
    mixer_close();
    return 0;
}
"""
GOT = f"got {2 * np.arange(96) @ WEIGHTS[:, 63]}\n"
CMAKE = "cmake_minimum_required(VERSION 3.16)\nproject(both C)\n{}\nadd_executable(both main.c)\n"


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cmake_run(folder, program):
    require("cmake", "make", "cc")
    for command in (["cmake", "-B", "out"], ["cmake", "--build", "out"], [f"out/{program}"]):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            break
    return done


@pytest.fixture
def documented(tmp_path, monkeypatch):
    """Writes the firmware page's application, and gives what it should print for the target that it is asked for."""

    def write(target):
        monkeypatch.chdir(tmp_path)
        code = dict(reversed(blocks("firmware.md")))
        emitted = tilec_command(*shlex.split(code["sh"])[1:], "--target", target)
        assert emitted.status == 0 and "kws/kws.mk" in emitted.out
        for file, language in {"main.c": "c", "Makefile": "make", "CMakeLists.txt": "cmake"}.items():
            (tmp_path / file).write_text(code[language])
        features = (np.arange(490) % 100).astype(np.int8).reshape(1, 1, 49, 10)
        return f"class {tilec.plan('demo:kws-int8').run({'input': features})['output'].argmax()}\n"

    return write


@pytest.mark.parametrize(("platform", "target"), MACHINES)
def test_the_documented_application_runs_with_make(documented, platform, target, tmp_path):
    require_platform(platform, target)
    expected = documented(target)
    assert output_of(make_run(tmp_path, platform)).endswith(expected)


def test_the_documented_application_runs_with_cmake(documented, tmp_path):
    expected = documented("siracusa")
    assert output_of(cmake_run(tmp_path, "spotter")) == expected


@pytest.fixture(params=[(".", "."), ("nets/one", "../two")], ids=["together", "apart"])
def two_networks(request, tmp_path):
    """An application's folder, and its networks' files without their endings. The first one's weights are in L3."""
    (folder := tmp_path / "application").mkdir()
    (folder / "main.c").write_text(MAIN)
    mixer, inputs = model_of([Call("MatMul", integers(1, 96, dtype=np.int32), Fixed(WEIGHTS))])
    plans = {"mixer": tilec.plan(mixer, inputs=inputs, l1="4k", l2="12k"), "doubler": tilec.plan(parsed(DOUBLER))}
    for (name, plan), place in zip(plans.items(), request.param):
        plan.emit(folder / place, name=name, library=True)
    assert list(folder.rglob("mixer_weights.bin"))
    return folder, [f"{place}/{name}" for name, place in zip(plans, request.param)][::-1]


@pytest.mark.parametrize("platform", ["host", "qemu", "gvsoc", "pmsis"])
def test_two_networks_build_with_tilecs_rules(two_networks, platform):
    require_platform(platform)
    folder, (one, other) = two_networks
    (folder / "Makefile").write_text(f"include {one}.mk {other}.mk\nSOURCES := main.c\ninclude $(TILEC_RULES)\n")
    assert output_of(make_run(folder, platform)).endswith(GOT)
    assert all(path.is_relative_to(folder / "build" / platform) for path in folder.parent.rglob("*.o"))


def test_two_networks_build_with_the_applications_own_rules(two_networks):
    require_platform("host")
    folder, (one, other) = two_networks
    rule = "own:\n\t@$(CC) $(TILEC_CFLAGS) main.c $(TILEC_SOURCES) $(TILEC_LDLIBS) -o both && ./both\n"
    (folder / "Makefile").write_text(f"TILEC_PLATFORM := host\ninclude {one}.mk {other}.mk\n{rule}")
    assert output_of(make(folder)) == GOT


def test_two_networks_build_with_cmake(two_networks):
    folder, (one, other) = two_networks
    linked = "target_link_libraries(both PRIVATE tilec::doubler tilec::mixer)\n"
    (folder / "CMakeLists.txt").write_text(CMAKE.format(f"include({one}.cmake)\ninclude({other}.cmake)") + linked)
    assert output_of(cmake_run(folder, "both")) == GOT


def test_cmake_never_builds_a_network_without_its_options(tmp_path):
    tilec.plan(parsed(DOUBLER)).emit(tmp_path / "net", library=True)
    (tmp_path / "net" / "CMakeLists.txt").write_text("include(network.cmake)\n")
    (tmp_path / "main.c").write_text("int main(void) { return 0; }\n")
    linked = "target_link_libraries(both PRIVATE tilec::network)\n"
    (tmp_path / "CMakeLists.txt").write_text(CMAKE.format("add_subdirectory(net)") + linked)
    assert "Include it beside add_executable" in cmake_run(tmp_path, "both").stderr


def test_the_sdks_l3_driver_is_listed_only_where_l3_is_used(two_networks):
    require("make")
    folder, (without, with_l3) = two_networks
    for included, expected in ((f"{without}.mk", ["pmsis"]), (f"{with_l3}.mk {without}.mk", ["pmsis", "pmsis_l3"])):
        (folder / "Makefile").write_text(f"include {included}\nlist:\n\t@echo $(TILEC_SOURCES)\n")
        assert re.findall(r"tc_(\w+)\.c", output_of(make(folder))) == expected


def test_networks_for_different_targets_do_not_build_together(tmp_path):
    require_platform("host")
    for target in ("siracusa", "gap9"):
        tilec.plan(parsed(DOUBLER), target=target).emit(tmp_path, name=target, library=True)
    (tmp_path / "Makefile").write_text("include siracusa.mk gap9.mk\ninclude $(TILEC_RULES)\n")
    assert "siracusa was planned for another target" in make(tmp_path).stderr


def test_a_library_needs_no_run_and_has_no_self_test(tmp_path):
    plan = tilec.plan(parsed("g (int8[3500,1000] x) => (int8[3500,1000] y) { y = Neg(x) }"))  # No sample would fit.
    with mock.patch.object(tilec.Plan, "run", side_effect=AssertionError):
        plan.emit(tmp_path, name="n", library=True)
    own = {"n.mk", "n.cmake", "n_api.h", "n_kernels.h", "n_schedule.c", "n_weights.c", "tilec-files.n.json"}
    assert {path.name for path in tmp_path.iterdir()} == own | {"tc_config.h", "runtime"}


@pytest.mark.parametrize("force", [False, True])
def test_emitting_again_changes_only_that_network(two_networks, force):
    folder, (_, mixer) = two_networks
    for name in ("Makefile", "CMakeLists.txt"):
        (folder / name).write_text("# Mine\n")
    before = files_in(folder.parent)
    tilec.plan(parsed(DOUBLER)).emit((folder / mixer).parent, name="mixer", library=True, force=force)
    after = files_in(folder.parent)
    assert [name.split("/")[-1] for name in before.keys() - after.keys()] == ["mixer_weights.bin"]
    changed = [name for name in after if after[name] != before[name]]
    assert changed and all("mixer" in name for name in changed)


def test_a_self_tests_folder_keeps_working_as_an_application(tmp_path):
    require_platform("host")
    plan = tilec.plan(parsed(DOUBLER))
    main = plan.emit(tmp_path) / "main.c"
    main.write_text(main.read_text().replace("PASS", "MINE"))
    plan.emit(tmp_path, library=True)
    assert "MINE" in output_of(make_run(tmp_path))


def test_an_edited_file_of_the_library_is_not_overwritten(tmp_path):
    plan = tilec.plan(parsed(DOUBLER))
    (plan.emit(tmp_path, library=True) / "tc_config.h").write_text("/* Mine */\n")
    with pytest.raises(tilec.TilecError, match=r"holds tc_config\.h"):
        plan.emit(tmp_path, name="other", library=True)


@pytest.mark.parametrize(("flag", "value"), [("--expect", "outputs.npz"), ("--atol", "0")])
def test_the_self_tests_flags_are_errors(flag, value, tmp_path):
    done = tilec_command("emit", "demo:autoencoder", "-o", str(tmp_path / "net"), "--library", flag, value)
    assert done.status != 0 and f"{flag} is for the self-test" in done.err
    assert not (tmp_path / "net").exists()
