"""Tiled results against onnxruntime, on seeded random models. `python -m bench.fuzz` runs many more."""

import pytest

from harness.calibrated_models import check_calibrated_seed
from harness.random_models import check_seed
from harness.streaming_models import check_streaming_seed


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("random")


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["conv", "pool", "matmul"])
def test_one_layer_of_any_shape_at_any_l1(kind, seed):
    check_seed(seed, kinds=[kind], steps=1)


@pytest.mark.parametrize("seed", range(16))
def test_a_branching_graph_on_the_host_and_as_c(seed, folder):
    check_seed(seed, folder)


@pytest.mark.parametrize("seed", range(16))
def test_a_calibrated_graph_is_within_a_step_at_each_quantiser_and_the_same_as_c(seed, folder):
    check_calibrated_seed(seed, folder)


@pytest.mark.parametrize("seed", range(12))
def test_other_precisions_cells_and_caches_over_a_stream(seed, folder):
    check_streaming_seed(seed, folder)


def test_all_cores_take_one_branch_though_an_l3_transfer_then_reuses_its_flag(folder):
    plan = check_seed(1369, folder)
    assert plan.summary()["l3_bytes"] and not all(plan.planned.timeline.certain)
