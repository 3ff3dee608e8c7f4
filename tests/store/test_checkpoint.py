import json
import shutil
import signal
import time

import numpy as np
import pytest

from fedadmm.admm.loop import Run
from fedadmm.model.rows import Rows
from fedadmm.store import CHECKPOINT, checkpoints
from fedadmm.store.fingerprint import device_digests
from tests.launch import fedadmm, started
from tests.runs import assert_same_fit, checkpoint_round, fit_here, problem, record

SGD = "--lam 0.01 --solver sgd --rounds 90"
SAGA = "--lam 0.01 --solver saga --rounds 90 --tol 0"
STOCHASTIC = [
    SGD,
    f"{SGD} --availability 0.6 --ipw estimated --l1 0.02",
    f"{SGD} --availability 0.6 --absence offline --burst 3 --message-loss 0.1",
    f"{SAGA} --availability 0.6 --model huber",
    f"{SAGA} --availability 0.6 --absence offline --l1 0.02 --penalty l1",
    f"{SAGA} --intercept smooth --intercept-lam 0.1 --pull 0.01 --penalty squared",
    f"{SAGA} --graph complete --select-edges",
    "--lam auto --solver sgd --rounds 90",
]


@pytest.fixture
def data(tmp_path):
    return problem(tmp_path / "input")


@pytest.fixture
def interrupted(tmp_path, data, monkeypatch):
    """Start a fit, press Ctrl-C in round 18 of its last solve, and return its folder."""

    def start(*flags, every=("--checkpoint-every", 7)):
        observe, next_round = checkpoints.Schedule.__call__, checkpoints.Schedule.next_round

        def interrupt(schedule, run):
            observe(schedule, run)
            if run.round == 18:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(checkpoints.Schedule, "__call__", interrupt)
            patch.setattr(checkpoints.Schedule, "next_round", lambda *at: min(next_round(*at), 18))
            assert fit_here(*data, *flags, *every, "--out", tmp_path / "run") == 130
        return tmp_path / "run"

    return start


@pytest.mark.parametrize("flags", STOCHASTIC)
def test_a_stochastic_run_resumes_to_the_unbroken_result(tmp_path, data, interrupted, flags):
    out, unbroken = interrupted(*flags.split()), tmp_path / "unbroken"
    fit_here(*data, *flags.split(), "--out", unbroken)
    assert fit_here(*data, *flags.split(), "--resume", "--out", out) == 0
    assert "Resumed from the checkpoint of round 14." in record(out)["notes"]
    assert_same_fit(out, unbroken)
    traces = [np.loadtxt(at / "trace.csv", delimiter=",", skiprows=1) for at in (out, unbroken)]
    np.testing.assert_allclose(*traces, rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize(
    "flags",
    [
        "--lam 0.01",
        "--lam auto --start pooled",
        "--lam 0.01 --l1 0.02 --model huber",
        "--lam 0.01 --solver exact --availability 0.6 --absence offline",
    ],
)
def test_an_exact_run_resumes_to_the_same_minimiser(tmp_path, data, interrupted, flags):
    out, unbroken = interrupted(*flags.split()), tmp_path / "unbroken"
    fit_here(*data, *flags.split(), "--out", unbroken)
    assert fit_here(*data, *flags.split(), "--resume", "--out", out) == 0
    assert "Resumed from the checkpoint of round 14." in record(out)["notes"]
    assert_same_fit(out, unbroken, 1e-6)
    assert not list(out.glob("checkpoint*"))


@pytest.mark.parametrize(
    ("flags", "devices", "before", "after"),
    [(f"{SAGA} --availability 0.6", 9, 3, 2), (f"{SGD} --lam auto", 9, 2, 1), (SAGA, 2, 1, 3)],
)
def test_another_number_of_ranks_resumes(tmp_path, flags, devices, before, after):
    scenario = {"devices": devices, "clusters": 2, "topology": "chain"}
    flags = [*problem(tmp_path / "input", **scenario), *flags.split()]
    out, unbroken = tmp_path / "run", tmp_path / "unbroken"
    fit_here(*flags, "--out", unbroken)
    for ranks, more in (before, ["--rounds", 40, "--checkpoint-every", 33]), (after, ["--resume"]):
        if ranks == 1:
            assert fit_here(*flags, *more, "--out", out) == 0
        else:
            fedadmm("fit", *flags, *more, "--no-report", "--out", out, ranks=ranks)
    assert "Resumed from the checkpoint of round 33." in record(out)["notes"]
    assert_same_fit(out, unbroken)


@pytest.mark.parametrize("removed", [{"select_edges": False}, {"mixed_pull": [0.5, 1.0, 0.01]}])
def test_a_checkpoint_that_names_a_removed_flag_resumes(tmp_path, data, interrupted, removed):
    out, unbroken = interrupted("--lam", 0.01), tmp_path / "unbroken"
    with np.load(out / CHECKPOINT) as archive:
        saved, header = dict(archive), json.loads(archive["header"].item())
    header["fingerprint"]["settings"] |= removed
    np.savez(out / CHECKPOINT, **saved | {"header": json.dumps(header)})
    fit_here(*data, "--lam", 0.01, "--out", unbroken)
    assert fit_here(*data, "--lam", 0.01, "--resume", "--out", out) == 0
    assert "Resumed from the checkpoint of round 14." in record(out)["notes"]
    assert ("--mixed-pull" in str(record(out)["warnings"])) == ("mixed_pull" in removed)
    assert_same_fit(out, unbroken, 1e-6)


def test_resuming_repeats_no_round(data, interrupted, monkeypatch):
    out, rounds, advance = interrupted(*SGD.split()), [], Run.advance

    def counted(run, until):
        before = run.round
        advance(run, until)
        rounds.extend(range(before + 1, run.round + 1))

    monkeypatch.setattr(Run, "advance", counted)
    fit_here(*data, *SGD.split(), "--resume", "--out", out)
    assert rounds == list(range(15, 91))


def test_checkpoints_go_by_the_clock_unless_turned_off(interrupted, monkeypatch):
    assert not interrupted(*SGD.split(), every=()).exists()
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    assert not interrupted(*SGD.split(), every=("--checkpoint-every", 0)).exists()
    assert checkpoint_round(interrupted(*SGD.split(), every=())) == 10


@pytest.mark.parametrize("ranks", [None, 2])
def test_sigusr1_writes_a_checkpoint_and_the_run_goes_on(tmp_path, data, ranks):
    out = tmp_path / "run"
    flags = [*SGD.split(), "--rounds", 10**8, "--checkpoint-every", 0, "--quiet", "--out", out]
    with started("-m", "fedadmm", *data, *flags, ranks=ranks) as job:
        while not out.exists():
            assert job.poll() is None
            time.sleep(0.02)
        rounds = []
        for _ in range(2):
            job.send_signal(signal.SIGUSR1)
            said = next(line for line in job.stderr if "checkpoint" in line)
            rounds.append(checkpoint_round(out))
            assert said == f"Wrote the checkpoint of round {rounds[-1]:,}.\n"
    assert rounds[0] < rounds[1]


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ("--lam 0.02", "--lam was 0.01 and is now 0.02"),
        ("--seed 1", "--seed was its default and is now 1"),
        ("--ignore x2", "the predictors have changed (x2)"),
        ("--graph complete", "the devices, the edges or their weights have changed"),
        ("--rounds 5", "The checkpoint is of round 14"),
        ("--overwrite", "Give only one"),
    ],
)
def test_changed_settings_are_refused(data, interrupted, capsys, change, text):
    out = interrupted(*SGD.split())
    before = (out / CHECKPOINT).read_bytes()
    assert fit_here(*data, *SGD.split(), *change.split(), "--resume", "--out", out) == 2
    assert text in capsys.readouterr().err
    assert (out / CHECKPOINT).read_bytes() == before


def test_changed_rows_are_refused_but_moved_files_are_not(tmp_path, data, interrupted, capsys):
    out = interrupted(*SGD.split())
    moved = shutil.copy(data[1], tmp_path / "moved.csv")
    lines = data[1].read_text().splitlines()
    data[1].write_text("\n".join([*lines[:-1], "8,1,2,3,4"]))
    assert fit_here(*data, *SGD.split(), "--resume", "--out", out) == 2
    assert "the rows have changed." in capsys.readouterr().err
    assert fit_here(*data, "--data", moved, *SGD.split(), "--resume", "--out", out) == 0


def test_a_changed_availability_file_is_refused(tmp_path, data, interrupted, capsys):
    file = tmp_path / "availability.csv"
    file.write_text("device,probability\n" + "".join(f"{u},0.5\n" for u in range(9)))
    out = interrupted(*SGD.split(), "--availability", file)
    file.write_text(file.read_text().replace("0.5", "0.6"))
    assert fit_here(*data, *SGD.split(), "--availability", file, "--resume", "--out", out) == 2
    assert "the content of --availability has changed" in capsys.readouterr().err


def test_resume_does_not_replace_another_finished_run(tmp_path, data, capsys):
    assert fit_here(*data, "--lam", 0.01, "--resume", "--out", tmp_path / "run") == 0
    assert "holds no checkpoint" in capsys.readouterr().err
    assert fit_here(*data, "--lam", 0.02, "--resume", "--out", tmp_path / "run") == 2
    assert record(tmp_path / "run")["lam"] == 0.01


@pytest.mark.parametrize("name", [CHECKPOINT, "checkpoint-rows-*"])
@pytest.mark.parametrize("damage", [lambda old: old[:-99], lambda old: old.replace(b"?", b">")])
def test_a_damaged_checkpoint_is_named(data, interrupted, capsys, name, damage):
    out = interrupted(*SAGA.split())
    [file] = out.glob(name)
    file.write_bytes(damage(file.read_bytes()))
    assert fit_here(*data, *SAGA.split(), "--resume", "--out", out) == 2
    assert f"{file} is damaged" in capsys.readouterr().err


def test_without_the_state_of_its_rows_saga_still_finds_the_minimiser(tmp_path, data, interrupted):
    flags = ["--lam", 0.01, "--solver", "saga"]
    out = interrupted(*flags)
    next(out.glob("checkpoint-rows-*")).unlink()
    assert fit_here(*data, *flags, "--resume", "--out", out) == 0
    assert "counted its rounds anew" in record(out)["warnings"][0]
    fit_here(*data, "--lam", 0.01, "--out", tmp_path / "exact")
    assert_same_fit(out, tmp_path / "exact", 1e-6)


def test_a_checkpoint_is_discarded_only_when_asked(data, interrupted, capsys):
    out = interrupted(*SAGA.split())
    assert fit_here(*data, *SGD.split(), "--out", out) == 2
    assert "Add --resume" in capsys.readouterr().err
    assert fit_here(*data, *SGD.split(), "--overwrite", "--out", out) == 0
    assert not list(out.glob("checkpoint*"))


def test_a_method_without_checkpoints_says_so(tmp_path, data, capsys):
    fit_here(*data, "--method", "fedavg", "--checkpoint-every", 5, "--out", tmp_path / "run")
    assert "writes no checkpoints" in capsys.readouterr().err


def test_a_digest_notices_signs_and_order_on_its_own_device_only():
    x = np.random.default_rng(0).normal(size=(6, 4))

    def digests(x):
        return device_digests(Rows(np.array([0, 3, 3, 6]), x, np.zeros(6)))

    for changed in (np.r_[x[:5], -x[5:]], x[[0, 1, 2, 4, 3, 5]], np.r_[x[:5], x[5:, ::-1]]):
        assert (digests(changed) != digests(x)).tolist() == [False, False, True]
