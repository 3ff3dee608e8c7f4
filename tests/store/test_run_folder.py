import errno
import itertools
import json
import os
import shutil
import subprocess
import sys

import pytest

from fedadmm.cli.main import main
from fedadmm.errors import InputError
from fedadmm.store import write
from fedadmm.store.run_folder import open_run
from tests.launch import ENV, ROOT, fedadmm, mpirun, python
from tests.runs import assert_same_fit, checkpoint_round, fit_here, problem, record

TABLES = {"coefficients.csv", "devices.csv", "edges.csv", "trace.csv"}
RELEASED = ROOT / "tests" / "fixtures" / "459327b"


@pytest.fixture
def flags(tmp_path):
    return [*map(str, problem(tmp_path / "input")), "--lam", "0.01"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


def test_a_run_ends_with_its_record_after_its_report(flags, out, monkeypatch):
    written, replace = [], os.replace
    monkeypatch.setattr(os, "replace", lambda old, new: (replace(old, new), written.append(new)))
    assert main([*flags, "--out", str(out)]) == 0
    assert [path.name for path in written[-2:]] == ["report.html", "run.json"]
    assert set(os.listdir(out)) == TABLES | {"report.html", "report-figures.pdf", "run.json"}
    assert "<style>" in (out / "report.html").read_text()
    assert record(out)["warnings"] == []


@pytest.mark.parametrize(("failure", "status"), [(OSError("no font"), 0), (KeyboardInterrupt, 130)])
def test_a_failure_to_draw_keeps_the_fit(flags, out, monkeypatch, capsys, failure, status):
    def fail(run):
        raise failure

    monkeypatch.setattr("fedadmm.report.page.write_report", fail)
    assert main([*flags, "--out", str(out)]) == status
    assert set(os.listdir(out)) == TABLES | {"run.json"}
    if status == 0:
        assert "could not be drawn (no font)" in record(out)["warnings"][0]
        assert "could not be drawn" in capsys.readouterr().err


def test_workers_import_nothing_heavy(flags, out):
    program = """if True:
        import sys
        from fedadmm.__main__ import main
        assert main() == 0
        heavy = {"matplotlib", "networkx", "pandas", "pyarrow", "scipy", "sklearn"}
        heavy |= {"fedadmm.read.tables.table", "fedadmm.report"}
        sys.stdout.write(f"{sorted(heavy & set(sys.modules))}\\n")"""
    lines = python("-c", program, *flags, "--quiet", "--out", out, ranks=2).stdout.splitlines()
    root, *workers = sorted(lines)
    assert "matplotlib" in root
    assert workers == ["[]"]


def test_an_earlier_run_is_replaced_only_when_asked_and_then_wholly(flags, out, capsys):
    fit_here(*flags, "--lam-path", "0.1,0.01", "--out", out)
    (out / "report.html").write_text("of the earlier run")
    (out / "mine.csv").write_text("kept")
    assert fit_here(*flags, "--lam", 0.02, "--out", out) == 2
    assert "holds an earlier run" in capsys.readouterr().err
    assert record(out)["lam"] == 0.01
    assert fit_here(*flags, "--lam", 0.02, "--overwrite", "--out", out) == 0
    assert set(os.listdir(out)) == TABLES | {"run.json", "mine.csv"}


def test_the_users_own_files_are_never_overwritten(tmp_path, flags, out, capsys):
    fit_here(*flags, "--lam-path", "0.1,0.01", "--out", tmp_path / "other")
    extra = record(tmp_path / "other")["tables"][-1] + ".csv"
    assert extra not in TABLES
    out.mkdir()
    (out / extra).write_text("mine")
    assert fit_here(*flags, "--lam-path", "0.1,0.01", "--out", out) == 0
    assert (out / extra).read_text() == "mine"
    assert f"{extra} was not written" in capsys.readouterr().err
    assert fit_here(*flags, "--graph", out / "edges.csv", "--overwrite", "--out", out) == 2
    assert "would overwrite" in capsys.readouterr().err


def test_a_comparison_replaces_no_table_of_the_user_s(flags, out, capsys):
    out.mkdir()
    (out / "splits.csv").write_text("mine")
    assert main(["compare", *flags, "--overwrite", "--out", str(out)]) == 2
    assert f"would overwrite {out}/splits.csv" in capsys.readouterr().err


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("name", ["devices.csv", "report.html", "run.json"])
@pytest.mark.parametrize("checkpoint", [False, True])
def test_resuming_replaces_no_file_of_the_user_s(flags, out, capsys, name, checkpoint):
    out.mkdir()
    if checkpoint:
        fit_here(*flags, "--rounds", 3, "--checkpoint-every", 1, "--out", out.parent / "first")
        shutil.copy(out.parent / "first" / "checkpoint.npz", out)
    (out / name).write_text("mine")
    before = contents(out)
    assert fit_here(*flags, "--resume", "--out", out) == 2
    assert name in capsys.readouterr().err
    assert contents(out) == before


@pytest.mark.parametrize(
    "wrong", [("--availability", "typo.csv"), ("--reference", "typo"), ("--quantile", 0.3)]
)
def test_bad_input_under_overwrite_touches_nothing(flags, out, wrong):
    fit_here(*flags, "--rounds", 3, "--checkpoint-every", 1, "--out", out)
    before = contents(out)
    assert out / "checkpoint.npz" in before
    assert fit_here(*flags, *wrong, "--overwrite", "--out", out) == 2
    assert contents(out) == before
    assert fit_here(*flags, "--rounds", 2, "--overwrite", "--out", out) == 3
    assert not (out / "checkpoint.npz").exists()


def test_whichever_step_of_writing_fails_one_run_is_whole(flags, out, monkeypatch):
    replace, found, earlier = os.replace, [], out.with_name("earlier")
    fit_here(*flags, "--lam-path", "0.1,0.01", "--out", earlier)
    for step in range(10):  # five files are written, and then moved
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(earlier, out)
        before, calls = contents(out), itertools.count()

        def failing(old, new, calls=calls, step=step):
            if next(calls) >= step:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            replace(old, new)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", failing)
            assert fit_here(*flags, "--lam", 0.02, "--overwrite", "--out", out) == 1
        run = open_run(out)
        found.append(run.record["lam"])
        assert {path.stem for path in out.glob("*.csv")} == set(run.record["tables"])
        assert found[-1] == 0.02 or contents(out) == before
    assert found == [0.01] * 5 + [0.02] * 5


def test_bad_input_leaves_no_folder(flags, out):
    wrong = [*flags, "--target", "absent", "--out", out / "deep" / "er"]
    assert fit_here(*wrong) == 2
    assert not out.exists()
    fedadmm(*wrong, ranks=2, status=2)
    assert not out.exists()


def test_an_unwritable_folder_is_found_before_the_data_are_read(flags, out, capsys):
    out.write_text("a file")
    for place in (out, out / "below"):
        assert fit_here(*flags, "--data", "absent.csv", "--out", place) == 2
        assert f"--out {place} cannot be written" in capsys.readouterr().err


def test_two_runs_do_not_share_a_folder(flags, out, monkeypatch, capsys):
    monkeypatch.setattr(write, "_LOCK_SECONDS", 0.1)
    with write.held(out):
        assert fit_here(*flags, "--out", out) == 2
    assert "Another run is writing" in capsys.readouterr().err


def test_a_disk_that_fills_up_keeps_the_last_checkpoint(tmp_path, flags, out, monkeypatch, capsys):
    flags, fsync = [*flags, "--solver", "saga", "--checkpoint-every", 10], os.fsync

    def full_after_one_checkpoint(descriptor):
        if (out / "checkpoint.npz").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_after_one_checkpoint)
        assert fit_here(*flags, "--out", out) == 1
    assert "No space left on device. Free some space" in capsys.readouterr().err
    assert checkpoint_round(out) == 10
    assert fit_here(*flags, "--resume", "--out", out) == 0
    fit_here(*flags, "--out", tmp_path / "unbroken")
    assert_same_fit(out, tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("size", "text"), [("8k", "The results need about"), ("64k", "No space left on device")]
)
def test_a_really_small_disk(tmp_path, size, text):
    mount = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path / "disk"]
    (tmp_path / "disk").mkdir()
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"]).returncode:
        pytest.skip("needs the right to mount a tmpfs in a private namespace")
    data = problem(tmp_path / "input", devices=400, topology="ring", rows=12, predictors=8)
    fit = [sys.executable, "-m", "fedadmm", *data, "--lam", "0.001", "--out", tmp_path / "disk/run"]
    command = [*on_small_disk, "timeout", "100", *mpirun(2), *fit]
    done = subprocess.run(command, env=ENV, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("error:")) == (1, 1)
    assert text in done.stderr


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (None, "Name the --out folder of a finished fit"),
        ('{"format": 1, "tab', "is damaged"),
        ("[]", "is damaged"),
        (json.dumps({"format": 2, "tables": []}), "Upgrade fedadmm"),
    ],
)
def test_a_folder_that_will_not_open_is_explained(tmp_path, content, text):
    if content:
        (tmp_path / "run.json").write_text(content)
    with pytest.raises(InputError, match=text):
        open_run(tmp_path)


def without_last_line(data):
    return b"".join(data.splitlines(keepends=True)[:-1])


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("coefficients.csv", lambda data: data[:-6]),
        ("coefficients.csv", without_last_line),
        ("edges.csv", lambda data: b""),
        ("run.json", lambda data: data[:-40]),
        ("run.json", lambda data: data.replace(b'"spread"', b'"spreaf"')),
        ("run.json", lambda data: json.dumps(json.loads(data) | {"settings": 3}).encode()),
    ],
)
def test_a_damaged_folder_is_refused(flags, out, capsys, released, file, damage):
    if released:
        shutil.copytree(RELEASED / "run", out)
    else:
        fit_here(*flags, "--out", out)
    data = RELEASED / "data.csv" if released else flags[1]
    predict = ["predict", "--run", str(out), "--data", str(data), "--out", str(out / "new.csv")]
    assert main(predict) == 0
    (out / file).write_bytes(damage((out / file).read_bytes()))
    assert main(predict) == 2
    assert f"{file} is damaged" in capsys.readouterr().err
    assert fit_here(*flags, "--out", out, "--overwrite") == 0


def test_a_changed_digit_is_refused_and_changed_line_ends_are_not(flags, out):
    fit_here(*flags, "--out", out)
    for file in out.iterdir():
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert len(open_run(out).table("coefficients")) == 9
    file = out / "coefficients.csv"
    file.write_bytes(file.read_bytes().replace(b"7", b"8", 1))
    with pytest.raises(InputError, match="changed after the fit"):
        open_run(out)
