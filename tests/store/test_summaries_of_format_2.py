"""Summaries and requests that were stored in format 2 open, and mean what they meant."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.fixtures.summaries import COLUMNS, fit, summarize
from tests.runs import assert_same_fit


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    stored = Path(__file__).parents[1] / "fixtures" / "summaries-2"
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "copy"))


def test_summaries_give_the_fit_that_they_gave():
    fit("logistic", "logistic/second", "run")
    assert_same_fit(Path("run"), Path("logistic"), 1e-7)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_request_is_answered_as_it_was(name):
    summarize(f"--from {name}/request.json", "now")
    now, then = (json.loads(Path(at, "york.json").read_text()) for at in ("now", f"{name}/second"))
    assert (now["setup"], now["answers"]) == (then["setup"], then["answers"])
    for key in ("point", "gradient", "hessian"):
        np.testing.assert_allclose(now[key], then[key], atol=1e-10)


@pytest.mark.parametrize(
    ("inbox", "flags"), [("first", COLUMNS["linear"]), ("second", "--from linear/request.json")]
)
def test_their_moments_give_the_intervals_that_new_summaries_give(inbox, flags):
    summarize(flags, "inbox")
    fit("linear", "inbox", "now")
    fit("linear", f"linear/{inbox}", "then")
    now, then = (pd.read_csv(f"{out}/intervals.csv") for out in ("now", "then"))
    pd.testing.assert_frame_equal(now, then, rtol=1e-4)
