import pytest

from fedadmm.errors import Notes
from fedadmm.read.names import match_names


@pytest.mark.parametrize(
    ("names", "known", "positions"),
    [
        (["1001", "1003.0", "1001"], ["01003", "01001"], [1, 0, 1]),
        (["new york", "NEW_JERSEY", "Ohio"], ["New Jersey", "NewYork"], [1, 0, -1]),
        (["0", "100"], ["1", "10", "000"], [2, -1]),
        (["1"], ["01", "001"], [-1]),
        (["01", "001"], ["1"], [-1, -1]),
        (["a", "A"], ["a"], [0, -1]),
        (["1.5", "1_1", "1.10"], ["15", "11", "1.1"], [-1, -1, -1]),
    ],
)
def test_only_unique_matches_count(names, known, positions):
    assert match_names(names, known).tolist() == positions


def test_a_loose_match_is_said_and_an_exact_one_is_not():
    notes = Notes()
    match_names(["01001"], ["01001"], notes, "g.csv")
    assert not notes.facts
    match_names(["1001"], ["01001"], notes, "g.csv")
    assert "1 name in g.csv" in notes.facts[0]
    assert "'1001' is '01001'" in notes.facts[0]
