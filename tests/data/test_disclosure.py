"""Where sites hold their own rows, no message and no file holds a marked label or any cell."""

import hashlib
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedadmm.cli.main import main
from fedadmm.data.load import load
from fedadmm.errors import InputError, Notes
from fedadmm.network.world import World
from fedadmm.options.declare import checked
from fedadmm.options.reading import ReadingOptions
from tests.launch import python

SITES, ROWS = "abcd", 30
OLDEST = 99.9  # which also looks like a code for a missing value
MEASURED = ["x", "z", "y", "time", "log_size"]


def table():
    """Every measurement is a mark. So are the patients, and a label and a class of few rows."""
    rng, count = np.random.default_rng(5), len(SITES) * ROWS
    rows = pd.DataFrame(rng.normal(size=(count, 5)), columns=MEASURED)
    rows = rows.assign(
        site=np.repeat(list(SITES), ROWS),
        patient=[f"MARK-{k // 5}" for k in range(count)],
        ward=np.resize(["east", "west"], count),
        grade=rng.choice(["low", "high"], count),
        sick=rng.integers(0, 2, count),
        visits=rng.poisson(3, count),
        time=np.exp(rows.time),
        log_size=1 + rows.log_size.abs(),
        dose=np.where(np.arange(count) == 100, rows.x * 7, 0),
    )
    rows["age"] = np.where(np.arange(count) == 77, OLDEST, rng.integers(50, 90, count))
    rows.loc[[3, 70, 71], "ward"] = "MARK-ward"
    rows.loc[[40, 110], "grade"] = "MARK-grade"
    return rows


TABLE = table()
PLAIN = "--target y --features x,age,ward,dose"
FITS = {
    "default": PLAIN,
    "tests": f"{PLAIN} --lam 0.1 --select-edges --refit --diagnostics",
    "folds": f"{PLAIN} --lam-path 0.1,0.01 --folds 2 --fold-by patient",
    "saga": f"{PLAIN} --lam 0.1 --availability 0.7 --rounds 20 --checkpoint-every 10",
    "asynchronous": f"{PLAIN} --lam 0.1 --asynchronous --tol 0.01",
    **{name: f"{PLAIN} --method {name}" for name in ("local", "global", "mixed")},
    "fedavg": f"{PLAIN} --method fedavg --rounds 5 --ridge 0.1",
    "knn": f"{PLAIN} --method knn --ranking estimated --neighbors 2",
    "weighted": f"{PLAIN} --method weighted --weights weights.csv",
    **{name: f"{PLAIN} --model {name} --lam 0.1 --tol 0.01" for name in ("huber", "quantile")},
    "mean": "--target x,z --model mean",
    "logistic": "--target sick --features x --model logistic --lam 0.1",
    "multinomial": "--target grade --features x --model multinomial --lam 0.1",
    "poisson": "--target visits --features x --offset log_size --model poisson --lam 0.1",
    "cox": "--target time --event sick --features x --model cox",
}
REFUSED = {
    "unnamed": "--target y",
    "measured classes": "--target y --features x --model logistic",
    "rare class": "--target grade --features x --model logistic",
    "events": "--target time --event z --features x --model cox",
    "event times": "--target time --event sick --features x --model cox --baseline-hazard",
    "negative count": "--target y --features x --model poisson",
    "text for a number": "--target patient --features x",
    "wrong device": f"{PLAIN} --device patient",
    "no header": f"{PLAIN} --data headless",
}
CONTROLS = {"lifted": f"{PLAIN} --min-count 0", "one file": f"{PLAIN} --data all.csv --device site"}
LABELLED = {"columns": ["x", "ward"], "target": "grade", "model": "multinomial"}
PYTHON = {"frame": LABELLED | {"types": {"ward": "category"}}, "text": LABELLED | {"types": {}}}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("marks")
    for folder in ("sites", "headless"):
        (home / folder).mkdir()
        for site, own in TABLE.groupby("site"):
            header = folder == "sites" or site != "d"
            own.drop(columns="site").to_csv(
                home / folder / f"{site}.csv", index=False, header=header
            )
    TABLE.to_csv(home / "all.csv", index=False)
    pairs = "".join(f"{u},{v},0.25\n" for u in SITES for v in SITES)
    (home / "weights.csv").write_text(f"device,neighbor,weight\n{pairs}")
    return home


@pytest.fixture(scope="module")
def outcomes(home):
    """Each job's exit status, and all that it sent and wrote."""
    common = ["--data", "sites", "--graph", "complete", "--no-report", "--quiet", "--out"]
    jobs = {
        n: ["fit", *common, n, *flags.split()] for n, flags in (FITS | REFUSED | CONTROLS).items()
    }
    jobs["compare"] = ["compare", *common, "compare", *PLAIN.split(), "--splits", "2"]
    jobs["compare"] += ["--methods", "local,global"]
    (home / "jobs.json").write_text(json.dumps(jobs | PYTHON))
    python(Path(__file__).with_name("tapped.py"), "rank", ranks=2, cwd=home)
    first, second = (pickle.loads((home / f"rank{k}").read_bytes()) for k in range(2))
    return {
        name: (
            status,
            b"".join([sent, second[name][1], *map(Path.read_bytes, home.glob(f"{name}/*"))]),
        )
        for name, (status, sent) in first.items()
    }


def marks_in(data):
    """Labels, plain or hashed; and cells, as text or as floats at any place, of either sign."""
    found = {"label"} if b"MARK" in data else set()
    for label in set(TABLE.patient):
        digest = hashlib.blake2b(label.encode(), digest_size=8).digest()
        halved = (np.frombuffer(digest, "<i8") // 2).tobytes()
        found |= {"hash"} if digest in data or halved in data else set()
    cells = np.unique(np.append(TABLE[[*MEASURED, "dose"]].abs(), OLDEST))[1:]
    floats = [np.array(re.findall(rb"[0-9]\.[0-9]{8,}", data), float)]
    for start in range(8):
        floats += [
            np.frombuffer(data, kind, (len(data) - 7) // 8, start) for kind in ("<f8", ">f8")
        ]
    floats = np.abs(np.concatenate(floats))
    floats = floats[np.isfinite(floats)]
    nearest = cells[np.searchsorted((cells[1:] + cells[:-1]) / 2, floats)]
    return found | ({"cell"} if (np.abs(floats - nearest) < 1e-12 * nearest).any() else set())


@pytest.mark.parametrize("job", [*FITS, "compare", "frame", *REFUSED, "text"])
def test_nothing_that_is_marked_leaves_a_rank(outcomes, job):
    status, data = outcomes[job]
    assert status in ((2,) if job in (*REFUSED, "text") else (0, 3))
    assert marks_in(data) == set()


def test_the_marks_are_found_where_they_do_leave(outcomes):
    assert "label" in marks_in(outcomes["lifted"][1])
    assert "cell" in marks_in(outcomes["one file"][1])


@pytest.mark.parametrize("job", ["default", "mean", "logistic", "multinomial", "poisson", "cox"])
def test_nothing_that_is_marked_is_in_a_summary(home, tmp_path, job):
    flags = FITS[job].replace("--lam 0.1", "").split()
    for site in SITES:
        out = tmp_path / f"{site}.json"
        assert not main(["summarize", "--data", f"{home}/sites/{site}.csv", *flags, f"--out={out}"])
        assert marks_in(out.read_bytes()) == set()


def loaded(data, **given):
    options, notes = checked(ReadingOptions, {"data": data, "target": "y", **given}), Notes()
    return load(World(), options, "linear", notes)[0], notes


def test_text_columns_are_listed_and_a_rare_label_costs_only_its_rows(home):
    with pytest.raises(InputError, match=r"Text in 'patient', 'ward', 'grade':.*--categorical"):
        loaded(home / "sites")
    data, notes = loaded(home / "sites", features="x,ward")
    assert data.features == ("x", "ward=west")
    assert data.rows.y.tolist() == pytest.approx(TABLE.y[TABLE.ward != "MARK-ward"].tolist())
    assert notes.warnings[0].startswith("Withheld 3 of 120 rows, for a value of 'ward'")


def test_a_tiny_device_is_refused_unless_one_file_holds_all_rows(tmp_path):
    rows = TABLE[["site", "x", "y"]][28:]
    rows.to_csv(tmp_path / "all.csv", index=False)
    (tmp_path / "sites").mkdir()
    for site, own in rows.groupby("site"):
        own[["x", "y"]].to_csv(tmp_path / "sites" / f"{site}.csv", index=False)
    with pytest.raises(InputError, match=r"Fewer than 3 rows.*: a\. "):
        loaded(tmp_path / "sites")
    assert loaded(tmp_path / "sites", min_rows=3)[0].graph.size == 3
    assert loaded(tmp_path / "sites", min_count=2)[0].rows.sizes[0] == 2
    assert loaded(tmp_path / "all.csv", device="site")[0].rows.sizes[0] == 2
