import numpy as np
from scipy.spatial.distance import cdist

from fedadmm.model.graph import nearest_neighbors


def test_the_tree_agrees_with_all_pairs():
    points = np.random.default_rng(0).normal(size=(60, 3))
    assert np.array_equal(nearest_neighbors(points, 5), cdist(points, points).argsort()[:, 1:6])
    assert nearest_neighbors(points, 100).shape == (60, 59)
    assert nearest_neighbors(points[:1], 3).shape == (1, 0)


def test_a_point_is_not_its_own_neighbour_among_equals():
    assert (nearest_neighbors(np.zeros((9, 2)), 2) != np.arange(9)[:, None]).all()
