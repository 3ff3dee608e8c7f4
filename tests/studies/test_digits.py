"""The digits study."""

import pandas as pd

from fedadmm.cli.main import main
from fedadmm.studies import digits


def test_fusion_finds_the_rotations_and_beats_both_extremes(tmp_path, monkeypatch, undrawn):
    monkeypatch.setattr(digits, "CLIENTS", 12)
    flags = ["--size", "smoke", "--rounds", "2", "--quiet", "--out", str(tmp_path)]
    assert main(["study", "digits", *flags]) == 0
    found = pd.read_csv(tmp_path / "results.csv").query("model == 'multinomial'")
    found = found.set_index("method")
    assert found.adjusted_rand["fusion"] >= 0.9
    assert found.accuracy["fusion"] > found.accuracy[["local", "one for all"]].max() + 0.03
