"""A flag that is given is used, refused or warned of."""

import numpy as np
import pytest

from fedadmm import FedAvg, InputError, compare_methods
from tests.admm.support import fitted, small
from tests.methods.direct import draw


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"solver": "exact", "local_steps": 5}, "Drop --local-steps"),
        ({"solver": "primal-dual", "batch_size": 5}, "solves on all rows"),
        ({"solver": "primal-dual", "availability": 0.5}, "--absence offline"),
        ({"solver": object()}, "one of exact, sgd, saga, primal-dual"),
        ({"channel": print}, "fedadmm.Channel"),
        ({"compress_bits": 33}, "from 1 to 32"),
        ({"delay": 10**9}, "shorter --delay"),
        ({"delay": 2, "asynchronous": True}, "as late as the ranks make them"),
    ],
)
def test_contradictions_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        fitted(small(), lam=0.01, **given)


def test_fedavg_keeps_its_five_local_steps():
    x, y, ids = draw("linear")
    assert FedAvg().fit(x, y, devices=ids).settings_["local_steps"] == 5
    plain, five = (fitted(small(), method="fedavg", rounds=3, local_steps=n) for n in (None, 5))
    assert np.array_equal(plain.coefficients, five.coefficients)
    assert plain.settings()["local_steps"] == 5


def test_a_comparison_takes_absence():
    x, y, ids = draw("linear", drift=0.3)
    how = {"devices": ids, "graph": "complete", "lam": 0.01, "ridge": 0, "splits": 2}
    plain, absent = {}, {}
    for losses, chance in ((plain, None), (absent, 0.5)):
        table = compare_methods(x, y, methods="fedavg,fusion", availability=chance, **how).tables()
        splits = zip(*(table["splits"][name] for name in ("split", "method", "loss")), strict=True)
        losses.update({method: loss for split, method, loss in splits if split == 1})
    assert absent["fusion"] == pytest.approx(plain["fusion"], rel=1e-4)
    assert absent["fusion"] != plain["fusion"]
    assert absent["fedavg"] != plain["fedavg"]
    assert absent["local"] == plain["local"]
    with pytest.raises(InputError, match="bears on none"):
        compare_methods(x, y, methods="global", availability=0.5, **how)
