"""Progress, on a clock that the test winds."""

import re
import time
from itertools import pairwise
from types import SimpleNamespace

import pytest

from fedadmm.cli import terminal
from fedadmm.network.world import World
from tests.runs import fit_here, problem


@pytest.fixture
def clock(monkeypatch):
    """Each look at it takes `tick` seconds."""
    state = SimpleNamespace(now=0.0, tick=1.0)

    def monotonic():
        state.now += state.tick
        return state.now

    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=monotonic))
    monkeypatch.setattr(terminal.Progress, "_repeat", lambda self: None)
    return state


@pytest.fixture
def said(tmp_path, capsys):
    def fit(*flags):
        assert fit_here(*problem(tmp_path / "in"), "--out", tmp_path / "run", *flags) == 0
        return capsys.readouterr().err

    return fit


def test_it_is_whole_lines_a_few_seconds_apart(clock, said):
    lines = said("--lam", 0.01, "--solver", "sgd", "--rounds", 2000).split("\n")
    pattern = r" *(\d+)%  round ([\d,]+)  objective [\d.]+  residual \S+  (\d+) s"
    found = [re.fullmatch(pattern, line) for line in lines[:-1]]
    assert len(found) > 5
    assert all(2 <= int(b[3]) - int(a[3]) <= 5 for a, b in pairwise(found))
    for line in found:
        assert int(line[1]) == pytest.approx(int(line[2].replace(",", "")) / 20, abs=0.5)


def test_the_search_for_lambda_shows_progress_too(clock, said):
    assert any("%" in line and "round" not in line for line in said().splitlines())


def test_a_long_step_repeats_its_line(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0.01)
    with terminal.Progress(World(), quiet=False) as shown:
        shown.show(0.5, "tuning")
        said, deadline = "", time.monotonic() + 20
        while said.count("50%  tuning") < 3 and time.monotonic() < deadline:
            time.sleep(0.01)
            said += capsys.readouterr().err
    assert said.count("50%  tuning") >= 3


def test_a_warning_about_the_input_comes_once_and_before_the_first_line(clock, said):
    lines = said("--lam", 0.01, "--confidence", 0.9, "--resume").splitlines()
    assert "holds no checkpoint" in lines[0]
    assert "%" in lines[1]
    assert sum("holds no checkpoint" in line for line in lines) == 1
    assert "Add --refit" in lines[-1]


@pytest.mark.parametrize(("tick", "flags"), [(1e-3, []), (1.0, ["--quiet"])])
def test_short_and_quiet_runs_show_none(clock, said, tick, flags):
    clock.tick = tick
    assert said("--lam", 0.01, *flags) == ""
