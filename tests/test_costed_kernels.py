"""The kernel whose cycles the planner predicts is the one that the emitter prints."""

import numpy as np
import pytest

import tilec
from tests.calls import model_of
from tests.test_chip_kernels import KERNELS, Layers
from tilec.kernels.chip import chip_kernel
from tilec.planner import compute_cost

MODELS = {"map": "_map", "reduce": "_reduction", "window": "_window", "product": "_product", "routine": "_routine"}


def costed_kind(call, cluster):
    """The kind of kernel whose cost model, made absurdly slow, makes the call so."""
    extents, has_scratch = [np.array([span.max_extent]) for span in call.ranges], np.array([call.scratch is not None])
    for kind, function in MODELS.items():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(compute_cost, function, lambda *_: np.array([np.inf]))
            if np.isinf(compute_cost.call_cycles(call.layer, extents, cluster, has_scratch)).all():
                return kind
    return None


def check_kinds(plan):
    """Gives the kinds that it met."""
    cluster, calls = plan.schedule.target.cluster, [call for stage in plan.schedule.stages for call in stage.calls]
    emitted = {call.name: chip_kernel(call, cluster).kernel.kind for call in calls}
    assert {call.name: costed_kind(call, cluster) for call in calls} == emitted
    return set(emitted.values())


@pytest.mark.parametrize("l1", [400, 1500, "64k"])
@pytest.mark.parametrize("kind", KERNELS)
def test_random_layers(kind, l1):
    layers = Layers([0, *f"{kind}{l1}".encode()])
    model, inputs = model_of([getattr(layers, kind)() for _ in range(10)])
    assert KERNELS[kind] in check_kinds(tilec.plan(model, inputs=inputs, l1=l1, effort=0.1))


@pytest.mark.parametrize("demo", ["kws-int8", "resnet8"])
def test_fused_layers_and_tensors_that_stay_in_l1(demo):
    assert "product" in check_kinds(tilec.plan(f"demo:{demo}", l1="32k", objective="traffic"))
