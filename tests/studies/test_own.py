"""A study file that names classes of the researcher's own."""

import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from fedadmm.errors import Notes
from fedadmm.network.world import World
from fedadmm.report import style
from fedadmm.studies.design import read_design
from fedadmm.studies.experiment import Experiment
from tests.launch import python
from tests.studies.test_file import run, written

CODE = """
from dataclasses import dataclass
import numpy as np
from fedadmm import Algorithm, Availability, Channel, Loss, Penalty, Solver

@dataclass
class Descent(Solver):
    size: float
    def step(self, nodes):
        pull = self.size * nodes.weight
        down = nodes.theta - self.size * nodes.gradient(nodes.theta)
        return (down + pull * nodes.target) / (1 + pull)

class Tiring(Availability):
    calls = 0
    def probability(self, state):
        self.calls += 1
        return np.where(state.present, 0.4, 0.9) if self.calls > 3 else 1

class Gossip(Algorithm):
    def send(self, peers):
        return peers.theta[peers.owner]
    def receive(self, peers, heard, arrived):
        mixed = peers.theta + peers.total(peers.mixing * (heard - peers.theta[peers.owner]))
        return mixed - 0.1 * peers.gradient(mixed)

class Squares(Loss):
    def value(self, eta, y): return (eta - y) ** 2 / 2
    def derivative(self, eta, y): return eta - y
    def curvature(self, eta, y): return np.ones_like(y)

class Summed(Penalty):
    def value(self, d): return np.abs(d).sum()
    def prox(self, z, t): return z - np.clip(z, -t, t)

class Flat(Solver):
    def step(self, nodes): return nodes.theta.ravel()

class Late(Channel):
    def transmit(self, messages):
        return {1: 0, 2: 0}[messages.round]
"""
PROBLEM = "[problem]\ndevices = 6\npredictors = 2\ntopology = 'ring'\nlam = 0.01\nrounds = 20\n"
ARMS = """
[[arm]]
name = "mine"
solver = { class = "mine.py:Descent", size = [0.2, 0.4] }
availability = { class = "mine.py:Tiring" }
[[arm]]
name = "rivals"
algorithm = ["subgradient", { class = "mine.py:Gossip" }]
[[arm]]
name = "loss"
model = ["linear", { class = "mine.py:Squares" }]
solver = "primal-dual"
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("own")
    written(home, CODE, "mine.py")
    written(home, "def broken(:", "broken.py")
    with mock.patch.object(style, "rendered", return_value=b""):
        assert run("study", written(home, PROBLEM + ARMS, "own.toml"), "--out", home / "alone") == 0
    return home


def test_each_class_and_argument_has_its_own_curve(home):
    last = pd.read_csv(home / "alone" / "results.csv").query("round == 20")
    assert last["solver.size"].tolist()[:2] == [0.2, 0.4]
    assert last.algorithm.tolist()[2:4] == ["subgradient", "mine.py:Gossip"]
    assert last.distance[:4].nunique() == 4
    assert last.distance.iloc[4] == pytest.approx(last.distance.iloc[5], rel=1e-3)


def test_in_either_layout_ranks_give_the_results_of_one_process(home):
    script = """
from mpi4py import MPI
from fedadmm.cli.study import Journal, Notes, _study, work
from fedadmm.network.launch import world_of
with world_of(MPI.COMM_WORLD) as world:
    for out in "devices", "replicates":
        study, run = _study(world, out + ".toml", "quick", {"out": out}, Notes())
        work(world, study, Journal(run), run, print)
"""
    for layout in ("devices", "replicates"):
        written(home, f'layout = "{layout}"\n' + PROBLEM + ARMS, f"{layout}.toml")
        (home / layout).mkdir()
    python("-c", script, ranks=2, cwd=home)
    alone = pd.read_csv(home / "alone" / "results.csv")
    for layout in ("devices", "replicates"):
        jobs = (home / layout / "journal.jsonl").read_text().splitlines()[1:]
        found = pd.DataFrame(row for job in jobs for row in json.loads(job)["rows"])
        np.testing.assert_allclose(found.distance, alone.distance, rtol=1e-4, atol=1e-13)
        assert found.edge_bytes.equals(alone.edge_bytes)


def test_changed_code_is_another_study(tmp_path):
    def identity(code):
        written(tmp_path, code, "mine.py")
        design = read_design(str(written(tmp_path, PROBLEM + ARMS)), Notes())
        return Experiment(design, 0, Notes(), World()).identity

    assert identity(CODE) == identity(CODE) != identity(CODE.replace("0.9", "0.8"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solver = { class = 'none.py:Descent' }", "no file none.py"),
        ("solver = { size = 1 }", "name a file and a class"),
        ("solver = { class = 'mine.py:Decent' }", "has no class Decent"),
        ("solver = { class = 'broken.py:Descent' }", "SyntaxError"),
        ("solver = { class = 'mine.py:Descent', sise = 1 }", "mine.py:Descent failed: TypeError"),
        ("solver = { class = 'mine.py:Descent', size = [] }", "one or more values"),
        ("solver = { class = 'mine.py:Tiring' }", "subclass of fedadmm.Solver"),
        ("solver = { class = 'mine.py:Flat' }", "Flat.step gave shape (12,)"),
        ("penalty = { class = 'mine.py:Summed' }", "Summed.value gave shape ()"),
        ("channel = { class = 'mine.py:Late' }", "mine.py:Late failed in transmit, line 41"),
    ],
)
def test_a_faulty_class_is_named_with_its_arm_before_the_study(home, line, message, capsys):
    file = written(home, f"{PROBLEM}[[arm]]\n[[arm]]\nname = 'bad'\n{line}")
    assert run("study", file, "--out", home / "out") == 2
    said = capsys.readouterr().err
    assert message in said
    assert "arm 'bad'" in said
    assert not (home / "out").exists()


def test_a_network_is_followed_by_its_held_out_loss(home, capsys, undrawn):
    pytest.importorskip("torch")
    code = "from torch import nn\nfrom fedadmm import TorchRisk\ndef net(rate):\n"
    code += "    return TorchRisk(nn.Linear(2, 1), nn.MSELoss(), learning_rate=rate)"
    written(home, code, "net.py")
    assert run("simulate", "--devices", 5, "--predictors", 2, "--out", home / "sim") == 0
    text = "[problem]\ndata = 'sim/data.csv'\ndevice = 'device'\ntarget = 'y'\ngraph = 'complete'\n"
    text += "lam = 0.001\nrounds = 20\n[[arm]]\nmodel = { class = 'net.py:net', rate = 0.1 }\n"
    assert run("study", written(home, text), "--out", home / "net") == 2
    assert "give test_data" in capsys.readouterr().err
    text += "test_data = 'sim/data.csv'"
    assert run("study", written(home, text), "--out", home / "net") == 0
    losses = pd.read_csv(home / "net" / "results.csv").test_loss
    assert losses.iloc[-1] < losses[0]
