"""Every method gives the same answer on any number of ranks."""

import pickle

import pytest
from numpy.testing import assert_allclose

from fedadmm.network.world import World
from tests.launch import python
from tests.methods import on_ranks


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    path = tmp_path_factory.mktemp("ranks") / "found"
    python(on_ranks.__file__, path, ranks=3)
    return pickle.loads(path.read_bytes())


def test_ranks_do_not_change_any_method(together):
    alone = list(on_ranks.every_method(World()))
    assert len(alone) == 19
    for (one, its_warnings), (other, warnings) in zip(alone, together["methods"], strict=True):
        assert_allclose(other, one, atol=1e-9)
        assert warnings == its_warnings


def test_a_users_risk_is_fitted_across_ranks(together):
    assert_allclose(together["own risk"], together["built-in"], atol=1e-6)


def test_all_ranks_compute_again_if_one_has_no_remembered_result(together):
    assert together["sums"] == [([3, 3, 3], 2)] * 3
