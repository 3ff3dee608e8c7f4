"""The engine under a real mpirun: what it answers, and what it sends to whom."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fedadmm.network.world import World
from tests.admm import jobs
from tests.admm.support import small
from tests.launch import python


def run(job, ranks, folder):
    python(jobs.__file__, job, folder / "found", ranks=ranks)
    return pickle.loads((folder / "found").read_bytes())


@pytest.fixture(scope="module")
def alone():
    return jobs.answers(World())


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    return run("messages", 6, tmp_path_factory.mktemp("messages"))


@pytest.mark.parametrize("ranks", [1, 2, 7], ids=["one", "two", "one-per-device-and-a-spare"])
def test_the_answer_does_not_depend_on_the_ranks(alone, ranks, tmp_path):
    found = run("answers", ranks, tmp_path)
    for name in [*jobs.FITS, "exact linear chain", "exact logistic chain"]:
        exact = name.startswith("exact")  # agrees to its tolerance, by a way that may differ
        assert found[name].keys() == alone[name].keys()
        for table in alone[name].keys() - ({"trace"} if exact else set()):
            for column, values in alone[name][table].items():
                got, where = found[name][table][column], f"{name}: {column} of {table}"
                if np.asarray(values).dtype.kind == "f":
                    close = 1e-6 if exact else 1e-9
                    assert_allclose(got, values, rtol=close, atol=close, err_msg=where)
                else:
                    assert list(got) == list(values), where
    for name in ("separable", "separable together", "diverging"):
        assert found[name] == alone[name]


@pytest.mark.parametrize("name", jobs.WATCHED)
def test_messages_pass_between_present_neighbours_only(watched, name):
    device = [only for (only,), _ in watched[name]]
    pairs, vector = small().graph.edges.tolist(), 8 * 4
    assert len(pairs) < 15
    for u, (_, rounds) in zip(device, watched[name], strict=True):
        neighbours = {sum(pair) - u for pair in pairs if u in pair}
        for t, calls in enumerate(rounds[1:40], start=2):  # round 1 includes the set-up
            there = jobs.SCHEDULE[t - 1] if name.startswith("offline") else np.ones(6, bool)
            expected = sorted(v for v in neighbours if there[u] and there[v])
            for way in ("Isend", "Irecv"):
                traded = [(device[peer], size) for call, peer, size in calls if call == way]
                assert sorted(v for v, size in traded if size == vector) == expected
                assert all(v in expected and size <= vector for v, size in traded)


@pytest.mark.parametrize("name", jobs.WATCHED)
def test_all_else_in_a_round_is_a_reduction_of_a_few_numbers(watched, name):
    for _, rounds in watched[name]:
        control = [[call for call in calls if call[1] is None] for calls in rounds[1:]]
        assert {call for calls in control for call, _, _ in calls} == {"Iallreduce"}
        assert max(size for calls in control for _, _, size in calls) <= 8 * 64
        if name != "exact":  # which also reduces for its acceleration
            assert all(t % 10 == 0 for t, calls in enumerate(control, start=2) if calls)
