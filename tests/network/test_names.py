"""Packed names behave as the list that they were made from."""

import pickle

import numpy as np
import pytest

from fedadmm.network.names import PackedNames


@pytest.mark.parametrize("names", [[], ["a"], ["10", "", "Zürich", "東京", "a,b\n"]])
def test_packed_names_are_the_same_sequence(names):
    packed = pickle.loads(pickle.dumps(PackedNames(names)))
    assert list(packed) == np.array(packed, dtype=object).tolist() == names
    assert [packed[u] for u in np.arange(-len(names), len(names))] == names * 2
    assert packed == names != [*packed, ""] != packed
    assert packed[1::2] == names[1::2]
    with pytest.raises(IndexError):
        packed[len(names)]
