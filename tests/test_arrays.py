from statistics import median_low

import numpy as np
import pytest

from fedadmm.arrays import group_medians


@pytest.mark.parametrize("size", [0, 1, 9, 200])
def test_medians_of_groups_in_any_order(size):
    rng = np.random.default_rng(size)
    group, values = rng.integers(1, 7, size), rng.normal(size=size).round(1)
    medians = group_medians(group, values, 8)
    assert medians.shape == (8,)
    for k in np.unique(group):
        assert medians[k] == median_low(values[group == k])
