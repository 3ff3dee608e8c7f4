"""Availability, groups and schedules, from files and from Python."""

import numpy as np
import pandas as pd
import pytest

from fedadmm.errors import InputError, Notes
from fedadmm.options.declare import checked
from fedadmm.options.fit import AbsenceOptions
from fedadmm.side_inputs.attendance import read_attendance

NAMES = ["7", "north", "south"]


@pytest.fixture
def read(tmp_path):
    """Reads one option. A text with a line break is the content of a file."""

    def attendance(notes=None, **given):
        ((name, value),) = given.items()
        if isinstance(value, str) and "\n" in value:
            (tmp_path / "who.csv").write_text(value)
            value = tmp_path / "who.csv"
        return read_attendance(checked(AbsenceOptions, {name: value}), NAMES, notes or Notes())

    return attendance


@pytest.mark.parametrize(
    "given",
    [
        "device,probability\nsouth,1\n7,0.25\nnorth,0.5\n",
        "\ufeffprobability;device;note\r\n0,25;7;a\r\n0,5;north;b\r\n1;south;c\r\n",
        "Device\tProbability\n007\t2.5e-1\nnorth\t.5\nsouth\t1.0\n",
        {"south": 1, 7: 0.25, "north": 0.5},
        pd.Series([1, 0.25, 0.5], index=["south", 7.0, "north"]),
        pd.DataFrame({"device": ["south", 7, "north"], "probability": [1, 0.25, 0.5]}),
        [0.25, 0.5, 1],
    ],
    ids=range(7),
)
def test_probabilities_reach_their_devices(read, given):
    assert read(availability=given).probability.tolist() == [0.25, 0.5, 1]


@pytest.mark.parametrize("given", ["0.5", 0.5, np.float32(0.5)])
def test_one_number_serves_all(read, given):
    assert read(availability=given).probability.tolist() == [0.5] * 3


@pytest.mark.parametrize(("labels", "groups"), [("aba", 2), ("aaa", 1), (["", "", "a"], 3)])
@pytest.mark.parametrize("as_file", [True, False])
def test_groups_and_devices_without_one(read, labels, groups, as_file):
    frame = pd.DataFrame(
        {"device": NAMES, "probability": 0.5, "group": [g or None for g in labels]}
    )
    group = read(availability=frame.to_csv(index=False) if as_file else frame).group
    assert len(set(group)) == groups
    assert (group[0] == group[2]) == (labels[0] == labels[2])


def test_devices_that_are_not_in_the_run_are_named(read):
    notes = Notes()
    read(notes, availability="device,probability\n7,1\nnorth,1\nwest,1\nsouth,1\n")
    assert "not in this run: 'west'" in notes.facts[0]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(
            (f"device,probability\n7,1\nnorth,{p}\nsouth,1\n", f"line 3.* is '{p}'; give one")
            for p in ("0", "-0.1", "1.5", "70")
        ),
        ("device,probability\n7,1\nnorth,\nsouth,1\n", "line 3.* is empty"),
        ("device,probability\n7,1\nnorth,often\nsouth,1\n", "line 3.*often"),
        ("device,probability\n7,1\nsouth,1\n", "has no row for these devices: north"),
        ("device,probability\n7,1\nnorth,1\nsouth,1\n7,1\n", "repeats these devices: 7"),
        ("device,chance\n7,1\nnorth,1\nsouth,1\n", "probability"),
        ("device,probability\n", "who.csv"),
        *((p, "above 0 and at most 1") for p in ("0", -1, 1.01, "nan", "70%", "0,7")),
        ({"north": 0.5}, "has no row for these devices: 7, south"),
        ({7: 1, "north": 0, "south": 1}, "row 1: 'probability' is '0'"),
        ([0.5, 0.5], "each of 3 devices"),
        (pd.DataFrame({"site": NAMES}), "availability has no column 'device'"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_bad_availability_is_refused_with_its_place(read, given, message):
    with pytest.raises(InputError, match=message):
        read(availability=given)


@pytest.mark.parametrize(
    "given",
    [
        "round,device\n1,7\n1,north\n3,south\n3,7\n",
        "round,device\n2,south\n0,7\n0,north\n2,7\n2,7\n",
        "round,device\n1001,7\n1001,north\n1003,south\n1003,7\n",
        "device,round,present\n7,1,1\nnorth,1,1\nsouth,1,0\nnorth,2,0\nsouth,3,1\n7,3,1\n",
        "device,round,present\n7,1,TRUE\nnorth,1,TRUE\nnorth,2,FALSE\nsouth,3,TRUE\n7,3,TRUE\n",
        [[1, 1, 0], [0, 0, 0], [1, 0, 1]],
        pd.DataFrame({"south": [0, 0, 1], 7: [1, 0, 1], "north": [1, 0, 0]}),
    ],
    ids=range(7),
)
def test_a_schedule_is_replayed(read, given):
    attendance = read(schedule=given)
    assert attendance.schedule.tolist() == [[1, 1, 0], [0, 0, 0], [1, 0, 1]]
    assert (3 * attendance.probability).tolist() == [2, 1, 1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("round,device\n1,7\n2,south\n", "never has these devices present: north"),
        ("round,device\n1,7\n1.5,north\n2,south\n", "line 3.*whole number"),
        ("round,device\n1,7\n-2,north\n2,south\n", "line 3.*whole number"),
        ("round,device\n1,7\n1,north\n1700000000,south\n", "line 4.*number the rounds"),
        ("round,device,present\n1,7,1\n1,north,2\n", "line 3.*0 or 1"),
        ("round,device,present\n1,7,1\n1,north,1\n1,south,1\n1,7,0\n", "line 5.*both"),
        ("round,device,availble\n1,7,1\n1,north,0\n1,south,1\n", "availble.*present"),
        ("time,device\n1,7\n", "round"),
        ([[1, 1]], r"shape \(T, 3\)"),
        ([[1, 1, 1], [1]], r"shape \(T, 3\)"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_a_bad_schedule_is_refused_with_its_place(read, given, message):
    with pytest.raises(InputError, match=message):
        read(schedule=given)
