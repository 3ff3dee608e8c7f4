import pickle
from dataclasses import FrozenInstanceError, asdict, replace

import pytest

from fedadmm.options.fit import FaultOptions, FitOptions, NetworkFusionOptions


def test_a_group_of_options_behaves_as_a_frozen_dataclass():
    options = FitOptions(lam=0.5, seed=3)
    assert (options.lam, options.seed, options.tol) == (0.5, 3, FitOptions.tol)
    assert {options, replace(FitOptions(seed=3), lam=0.5)} == {pickle.loads(pickle.dumps(options))}
    assert options != FitOptions(lam=0.5)
    assert FitOptions() != NetworkFusionOptions()
    assert asdict(options)["seed"] == 3
    assert repr(FaultOptions(resume=True)).startswith(
        "FaultOptions(checkpoint_every=None, resume=True"
    )
    with pytest.raises(FrozenInstanceError):
        options.lam = 1.0
    with pytest.raises(TypeError, match="lamda"):
        FitOptions(lamda=1.0)
