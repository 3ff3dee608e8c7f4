"""The digits study."""

from functools import partial

import pandas as pd
from sklearn import datasets

from fedadmm.cli.main import main


def test_fusion_finds_the_rotations_and_beats_both_extremes(tmp_path, monkeypatch, undrawn):
    """On half of the digits, which is far quicker."""
    monkeypatch.setattr(datasets, "load_digits", partial(datasets.load_digits, n_class=5))
    flags = ["--size", "smoke", "--rounds", "2", "--quiet", "--out", str(tmp_path)]
    assert main(["study", "digits", *flags]) == 0
    found = pd.read_csv(tmp_path / "results.csv").query("model == 'multinomial'")
    found = found.set_index("method")
    assert found.adjusted_rand["fusion"] >= 0.9
    assert found.accuracy["fusion"] > found.accuracy[["local", "one for all"]].max() + 0.03
