"""Subjects and periods reach the rows as numbers that only order or group a device's rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedadmm import MixedModel
from fedadmm.errors import InputError
from fedadmm.store.fingerprint import device_digests
from tests.data.test_declared import csv, read

SHUFFLED = [2, 0, 1]


def visits(periods):
    columns = {"site": list("aaabbb"), "who": ["p9", "p1", "p9", "p1", "p1", "p7"]}
    return pd.DataFrame(columns | {"t": [periods[k] for k in SHUFFLED * 2], "y": np.sin(range(6))})


@pytest.mark.parametrize(
    "periods",
    [
        "2023-12-31|2024-01-02|2024-10-01",
        "2024-03-01T09:00+02:00|2024-03-01T08:00Z|2024-03-01 10:00Z",
        "31.12.2023|02.01.2024|01.02.2024",
        "12/31/23|1/2/24|2/1/24",
        "1/13/2024 9:05 AM|1/13/2024 1:00 PM|2/1/2024 8:00 AM",
        "9:30|10:15|23:00",
        "Dec 2023|Jan 2024|Apr 2024",
        "January|February|April",
        "2023-12|2024-01|2024-10",
        "Q4 2023|Q1 2024|Q2 2024",
        "visit 1|Visit 2|visit 10",
    ],
)
def test_dates_times_and_counted_labels_give_the_order(tmp_path, periods):
    rows = read(csv(visits(periods.split("|")), tmp_path), period="t", ignore="who")[0]
    assert rows.period.tolist() == SHUFFLED * 2


@pytest.mark.parametrize(
    "periods", ["01/02/2024|02/01/2024|03/01/2024", "before|during|after", "day -2|day -1|day 1"]
)
def test_an_order_in_doubt_is_refused_unless_it_is_declared(tmp_path, periods):
    frame = visits(periods := periods.split("|"))
    with pytest.raises(InputError, match=r"line 2: 't' is .* not clear"):
        read(csv(frame, tmp_path), period="t", ignore="who")
    frame.assign(t=pd.Categorical(frame.t, periods, True)).to_parquet(path := tmp_path / "d.pq")
    assert read(path, period="t", ignore="who")[0].period.tolist() == SHUFFLED * 2


def test_both_roles_may_be_predictors_and_are_in_the_fingerprint(tmp_path):
    path = csv(visits([1, 2, 3]), tmp_path)
    rows, schema, _ = read(path, period="t", subject="who", features="t,who")
    assert schema.features == ("t", "who=p7", "who=p9")
    assert rows.subject.tolist() == [0, 1, 0, 0, 0, 2]
    others = replace(rows, subject=None), replace(rows, period=None)
    assert len({device_digests(one).tobytes() for one in (rows, *others)}) == 3


def test_python_takes_dates_and_scores_without_them():
    frame, x = visits(pd.date_range("2024-01-01", periods=3)), np.cos(np.arange(6))
    fits = [
        MixedModel().fit(x, frame.y, devices=frame.site, period=t, subject=frame.who)
        for t in (frame.t, SHUFFLED * 2)
    ]
    assert len({fit.score(x, frame.y, devices=frame.site) for fit in fits}) == 1
