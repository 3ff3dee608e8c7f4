"""The demonstration, and --help."""

import re

import pytest

from fedadmm.cli.main import COMMANDS, main
from tests.launch import ROOT, fedadmm
from tests.runs import record


def assert_fusion_wins(text):
    errors = dict(re.findall(r"^  (local|global|FedADMM) .* ([\d.]+)$", text, re.MULTILINE))
    assert float(errors["FedADMM"]) < 0.7 * min(float(errors["local"]), float(errors["global"]))


@pytest.mark.parametrize(("ranks", "devices"), [(None, 12), (2, 12), (5, 5)])
def test_no_arguments_run_stochastic_fedadmm_with_dropouts(ranks, devices, tmp_path):
    done = fedadmm(ranks=ranks, cwd=tmp_path)
    for words in (f" {devices} devices,", "drops out with chance 30%", "sgd", "On your own data"):
        assert done.stdout.count(words) == 1
    assert (f"mpirun -n {ranks} " in done.stdout) == bool(ranks)
    assert_fusion_wins(done.stdout)
    assert "warning" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "size"), [("ring", 20), ("us_states", 49)])
def test_a_graph_alone_is_simulated_on(name, size, capsys):
    assert main(["--graph", str(ROOT / "graphs" / f"{name}.edgelist")]) == 0
    said = capsys.readouterr().out
    assert f" {size} devices," in said
    assert_fusion_wins(said)


@pytest.mark.parametrize(
    "flags",
    [
        *(f"--model {model}" for model in ("logistic", "poisson", "huber", "mean")),
        "--solver exact",
        "--solver exact --absence offline",
        "--solver saga --availability 0.3 --burst 5",
    ],
)
def test_flags_change_the_fit(flags, tmp_path, capsys):
    assert main([*flags.split(), "--no-report", "--out", str(tmp_path / "run")]) == 0
    assert_fusion_wins(capsys.readouterr().out)
    settings, words = record(tmp_path / "run")["settings"], flags.split()
    for name, value in zip(words[::2], words[1::2], strict=True):
        assert str(settings[name[2:]]).removesuffix(".0") == value


def test_quiet_prints_nothing_and_the_folder_has_its_report(tmp_path, capsys):
    assert main(["--quiet", "--out", str(tmp_path / "run")]) == 0
    assert capsys.readouterr() == ("", "")
    assert (tmp_path / "run" / "report.html").exists()


@pytest.mark.parametrize("flags", ["--target y", "--categorical a", "--drop-missing", "--resume"])
def test_a_forgotten_data_flag_is_not_taken_for_the_demonstration(flags, capsys):
    assert main(flags.split()) == 2
    assert f"{flags.split()[0]} needs --data" in capsys.readouterr().err


def test_the_overview_lists_every_command(capsys):
    assert main(["--help"]) == 0
    said = capsys.readouterr().out
    assert all(f"\n  {name} " in said for name in COMMANDS)


def test_help_is_printed_once_under_mpirun_with_examples():
    said = fedadmm("fit", "--help", ranks=2).stdout
    assert said.count("usage:") == said.count("examples:") == 1


@pytest.mark.parametrize(("flag", "whole"), [("--help", False), ("--help-all", True)])
def test_the_rarer_flags_are_shown_on_request(flag, whole, capsys):
    assert main(["fit", flag]) == 0
    said = capsys.readouterr().out
    assert "--features" in said
    assert ("--stall-seconds" in said) == whole
