"""Write docs/command-line.md from the commands' own declarations.

With --check, as in .ci/run, write nothing, and fail if the page is out of date.
"""

import argparse
import difflib
import importlib
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

from fedadmm.cli.main import COMMANDS

PAGE = Path(__file__).resolve().parent.parent / "docs" / "command-line.md"

HEAD = """\
<!-- Written by scripts/write_command_line.py. Change the option's declaration, and run that. -->

# The command line

`fedadmm` and `python -m fedadmm` are one program, the same with or without `mpirun -n K` in front.
Flags without a command mean `fit`, and no arguments at all run a demonstration.
`fedadmm COMMAND --help` has examples, `fedadmm fit --help-all` every flag, and
`fedadmm study NAME --help` each study's own.

| Exit status | Meaning |
|---|---|
| 0 | finished; a stochastic run that used up its `--rounds` has finished |
| 1 | a failure on good input, such as divergence, a stalled rank or a full disk |
| 2 | bad input; the one message names the place and the remedy |
| 3 | the exact solver stopped short of `--tol`; the results are still written |
| 130, 141 | interrupted by Ctrl-C; the reader of standard output went away, as `head` does |

Results go to standard output. Progress, warnings and errors go to standard error.
"""


def page() -> str:
    parts, of_fit = [HEAD], dict[str, list[str]]()
    for name in COMMANDS:
        command = importlib.import_module(f"fedadmm.cli.{name}")
        parser = argparse.ArgumentParser(add_help=False)
        command.configure(parser)
        parts.append(f"## {name}\n\n{marked(command.__doc__.splitlines()[0])}\n")
        parts += flags_of(sections(parser), of_fit)
        of_fit = of_fit or sections(parser)
    return "\n".join(parts)


def flags_of(entries: dict[str, list[str]], of_fit: dict[str, list[str]]) -> Iterator[str]:
    """The entries that are also `of_fit` stand earlier, and are only named."""
    known, shared = {entry for section in of_fit.values() for entry in section}, []
    for title, section in entries.items():
        if section == of_fit.get(title):
            shared.append(f"*{re.split('[,(]', title)[0].strip()}*")
            continue
        shared += [re.sub(r"(?s)- (`[\w-]+).*", r"\1`", one) for one in section if one in known]
        if own := [one for one in section if one not in known]:
            yield f"**{title}**\n\n" * title[0].isupper() + "".join(own)
    if shared:
        yield textwrap.fill(f"As for fit: {', '.join(shared)}.", 100, break_on_hyphens=False) + "\n"


def sections(parser: argparse.ArgumentParser) -> dict[str, list[str]]:
    """Of the subcommands, only the first: its flags are those that all of them take."""
    found = {}
    for group in parser._action_groups:
        actions = [one for one in group._group_actions if not one.dest.startswith("help")]
        if actions and isinstance(actions[0], argparse._SubParsersAction):
            found |= sections(next(iter(actions[0]._name_parser_map.values())))
        elif actions:
            found[group.title] = list(map(entry, actions))
    return found


def entry(action: argparse.Action) -> str:
    value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
    usage = " ".join([*action.option_strings, f"[{value}]" if action.nargs == "?" else value])
    return f"- `{usage.strip()}`: {marked(action.help.replace('%%', '%'))}\n"


def marked(text: str) -> str:
    return re.sub(r"(?<![`\w])--[a-z][\w-]*", r"`\g<0>`", text).replace("*", "\\*")


def check(path: Path) -> None:
    written, due = path.read_text(encoding="utf-8").splitlines(), page().splitlines()
    if changes := "\n".join(difflib.unified_diff(written, due, n=0, lineterm="")):
        sys.exit(f"{changes}\n{path.name} is out of date. Run python scripts/{Path(__file__).name}")


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--check", action="store_true")
    if flags.parse_args().check:
        check(PAGE)
    else:
        PAGE.write_text(page(), encoding="utf-8")
