"""Every ```sh and ```python block of the manual runs, in page order, in a copy of its folders.

The Python blocks of a page share their variables. Commands that install are left out. What an
```output block shows must have been printed, and a ```console block is a session on public data.
"""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap

import pytest

from fedadmm.cli.main import COMMANDS, main
from fedadmm.options.declare import declarations, flag
from fedadmm.options.fit import FitOptions
from fedadmm.options.kinds import SWITCH
from fedadmm.options.reading import ReadingOptions
from tests.launch import ENV, ROOT, mpirun, shared

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(sh|python)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
INSTALLS = re.compile(r"^.*(scripts/demo|scripts/test|pip install).*$", re.MULTILINE)
OUTPUT = re.compile(r"^```output\n(.*?)^```$", re.MULTILINE | re.DOTALL)
OF_THE_SHELL = re.compile(r"[$|&;<>*#]")


def blocks_of(text):
    return [
        (text.count("\n", 0, found.start()) + 1, found[2], INSTALLS.sub("", found[3]))
        for found in BLOCK.finditer(text)
    ]


def shows(printed, shown):
    """Whether `shown` was printed, whatever the spacing, with ... standing for anything."""
    parts = [re.escape(" ".join(part.split())) for part in shown.split("...")]
    return re.search(".*".join(parts), " ".join(printed.split())) is not None


def run_in_shell(code, env):
    """A plain fedadmm command runs in this process, which spares it the imports."""
    lines = code.replace("\\\n", " ").splitlines()
    for command in [code] if re.search(r"\$|<<|^cd ", code, re.MULTILINE) else lines:
        if command.startswith("fedadmm ") and not OF_THE_SHELL.search(command):
            assert main(shlex.split(command)[1:]) == 0, command
        elif command.strip():
            shell = ["timeout", "300", "bash", "-e", "-o", "pipefail", "-c", command]
            subprocess.run(shell, check=True, env=env, stdin=subprocess.DEVNULL)


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    for files in ("graphs", "docs/data"):
        shutil.copytree(ROOT / files, tmp_path / "page" / files)
    monkeypatch.chdir(tmp_path / "page")
    monkeypatch.setenv("MPLBACKEND", "agg")

    def run(name, text):
        blocks, names = blocks_of(text), {"__name__": "__main__"}
        commands = {"python": [sys.executable], "fedadmm": [sys.executable, "-m", "fedadmm"]}
        if any("mpirun" in code for _, _, code in blocks):
            commands["mpirun"] = mpirun(1)[:-2]
        for command, words in commands.items():
            (tmp_path / command).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
            (tmp_path / command).chmod(0o755)
        for line, language, code in blocks:
            print(f"--- {name}, line {line}", flush=True)
            if language == "sh":
                run_in_shell(textwrap.dedent(code), ENV | {"PATH": f"{tmp_path}:{ENV['PATH']}"})
            else:
                exec(compile("\n" * line + textwrap.dedent(code), name, "exec"), names)

    return run


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks_of(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run(page, run_page, capfd):
    if "from torch import" in page.read_text():
        pytest.importorskip("torch")
    run_page(page.name, page.read_text())
    out, err = capfd.readouterr()
    for shown in OUTPUT.findall(page.read_text()):
        assert shows(out, shown) or shows(err, shown), out + err


def test_the_comparison_on_radon_prints_what_its_page_shows(monkeypatch, capsys):
    text = (ROOT / "docs" / "compare.md").read_text().replace("\\\n", "")
    command, shown = re.search(r"(?s)```console\n\$ fedadmm (.*?)\n(.*?)```", text).groups()
    monkeypatch.chdir(shared("radon"))
    assert main(shlex.split(command)) == 0
    assert shows(capsys.readouterr().out, shown)


def test_shown_output_may_be_wrapped_and_shortened_but_not_changed():
    printed = "first line\nloss   0.25 in 3 s\nlast line"
    assert shows(printed, "first\n  line loss 0.25 ...\nlast")
    assert not shows(printed, "loss 0.26 ...")
    assert not shows(printed, "last ... first")


def test_blocks_run_in_order_and_a_failing_one_fails_its_page(run_page, capfd):
    page = (
        "```python\nword = 'first'\n```\n```text\nnot run\n```\n"
        "```sh\nscripts/test\nls graphs/ring.edgelist > found\n```\n"
        "```python\nprint(word, open('found').read())\n```\n"
        "1. In a list:\n   ```sh\n   false | true\n   true\n   ```\n"
    )
    with pytest.raises(subprocess.CalledProcessError):
        run_page("page", page)
    assert re.search(r"first graphs/ring.edgelist\s+--- page, line 15", capfd.readouterr().out)
    with pytest.raises(AssertionError, match="--no-such-flag"):
        run_page("page", "```sh\nfedadmm fit \\\n  --no-such-flag\n```")


def test_the_command_line_page_gets_every_flag_and_its_check_finds_a_missing_one(tmp_path):
    """Whether the committed page is up to date is for .ci/run to say, like its formatting."""
    script = runpy.run_path(str(ROOT / "scripts" / "write_command_line.py"))
    text, copy = script["page"](), tmp_path / "command-line.md"
    for name, one in (declarations(ReadingOptions) | declarations(FitOptions)).items():
        if not one.kind.metavar and one.kind is not SWITCH:
            continue  # it takes an object, so it is a keyword only
        assert re.search(rf"^- `({flag(name)}|{flag('no_' + name)})[ `]", text, re.MULTILINE), name
    copy.write_text(text, encoding="utf-8")
    script["check"](copy)
    copy.write_text(re.sub(r"- `--burst .*\n", "", text), encoding="utf-8")
    with pytest.raises(SystemExit, match=r"(?s)\+- `--burst .* is out of date"):
        script["check"](copy)


def test_every_command_is_listed():
    modules = (ROOT / "fedadmm" / "cli").glob("*.py")
    commands = {path.stem for path in modules if "\ndef configure(" in path.read_text()}
    assert commands == set(COMMANDS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text()))
    for file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
