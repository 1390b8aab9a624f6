"""A loop's body may read the state that it replaces."""

import numpy as np
import pytest

from tests.models import model
from tests.test_planner import checked


@pytest.mark.parametrize("l1", ["6k", "8k", "12k"])
def test_fusion_does_not_replace_a_state_while_its_halo_is_needed(l1):
    text = """(float[1,4,24,24] x) => (float[1,4,24,24] y) {
        y = Loop (n, "", x) <body = step (int64 i, bool c, float[1,4,24,24] h) => (bool d, float[1,4,24,24] g) {
            d = Identity (c)
            a = Conv <pads = [1,1,1,1]> (h, w1)
            g = Conv <pads = [1,1,1,1]> (a, w2)
        }>
    }"""
    checked(model(text, n=np.array(3), w1=(16, 4, 3, 3), w2=(4, 16, 3, 3)), l1=l1, objective="traffic")
