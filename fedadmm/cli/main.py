"""Choose the subcommand, run it on every rank, and turn its end into an exit status.

A subcommand is a module here with a docstring (its --help text, examples included),
``configure(parser)``, and either ``run(args, world)`` or ``run_on_root(args)``, which may return an
exit status. Only the chosen one is imported.
"""

import argparse
import importlib
import inspect
import os
import sys
from collections.abc import Container
from contextlib import redirect_stdout
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from fedadmm import __version__
from fedadmm.errors import InputError
from fedadmm.network.launch import TO_RUN_ALONE, require_same, run_on_every_rank
from fedadmm.network.world import World
from fedadmm.options.declare import declarations, flag
from fedadmm.options.kinds import SWITCH, Declaration
from fedadmm.store.write import standard_stream

COMMANDS = {
    "fit": "fit one model per device and write a run folder",
    "predict": "predict new rows from a run folder",
    "summarize": "summarize one site's table in a file, for fit --summaries",
    "graph": "say what a graph file holds, or build a graph from coordinates",
    "compare": "score every method on the same splits: is federation worth it?",
    "simulate": "write a simulated problem as ordinary input files",
    "study": "run a convergence study or a published experiment",
    "report": "rebuild the report of a run folder",
    "recovery": "compare a run with a known truth: graph fidelity and cluster recovery",
}

OVERVIEW = """\
usage: [mpirun -n K] fedadmm [COMMAND] [FLAGS]

One model per site, fused over a graph by decentralized ADMM.

commands:
{commands}

Flags without a command mean fit. No arguments at all run a demonstration.
Each command explains itself: fedadmm fit --help

examples:
  mpirun -n 4 python -m fedadmm
  fedadmm fit --data sites.csv --device site --target y --graph sites.edgelist --out run
  fedadmm predict --run run --data new.csv --out predictions.csv"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuse what is left over here, where the flags of a nested command are still known."""
        parsed, rest = super().parse_known_args(args, namespace)
        if rest and rest[0].startswith("--"):
            import difflib

            word = rest[0].partition("=")[0].replace("_", "-")
            opposite = "--" + word[5:] if word.startswith("--no-") else "--no-" + word[2:]
            flags = [] if opposite in self._option_string_actions else self._option_string_actions
            close = difflib.get_close_matches(word, flags, 1, 0.7)
            self.error(f"There is no flag {rest[0]}" + "".join(f"; try {one}" for one in close))
        if rest:
            self.error(
                f"{rest[0]!r} belongs to no flag. Put its flag in front, join a list with commas, "
                "and quote a value that has spaces"
            )
        return parsed, rest


def main(argv: list[str]) -> int:
    argv = _spelt_out(argv)
    return run_on_every_rank(partial(_dispatch, argv), or_alone=_asks(argv))


def command_of(argv: list[str]) -> ModuleType | None:
    """Import the subcommand that `argv` asks for, if there is such a one."""
    name = _spelt_out(argv)[0]
    return importlib.import_module(f"fedadmm.cli.{name}") if name in COMMANDS else None


def _spelt_out(argv: list[str]) -> list[str]:
    """With the command first."""
    first = argv[0] if argv else "--"
    if first in ("-h", "--help", "help"):
        return [*argv[1:], "--help"] if argv[1:2] and argv[1] in COMMANDS else ["--help"]
    return ["fit", *argv] if first.startswith("-") and first != "--version" else argv


def _asks(argv: list[str]) -> bool:
    """Whether it only asks for help or the version."""
    return not {"-h", "--help", "--help-all", "--version"}.isdisjoint(argv)


def _require_same_flags(argv: list[str], world: World) -> None:
    """Only a folder of --data may differ, since each rank opens its own."""
    words: dict[str, list[str]] = {(name := "the command"): []}
    for word in argv:
        if word.startswith("--"):
            name, *value = word.split("=", 1)
            words[name] = value
        else:
            words[name].append(word)
    flags = {name: " ".join(values) or "given" for name, values in words.items()}
    ranks = world.allgather(flags)
    if not world.max(not os.path.isdir(flags.get("--data", ""))):
        ranks = [own | {"--data": ""} for own in ranks]
    require_same(ranks, f"Give every rank the same flags. {TO_RUN_ALONE}")


def _dispatch(argv: list[str], world: World) -> int:
    _require_same_flags(argv, world)
    name, *flags = argv
    if not world.is_root and _asks(argv):
        return 0
    if name in ("--help", "--version"):
        listed = "\n".join(f"  {name:<11}{text}" for name, text in COMMANDS.items())
        print(OVERVIEW.format(commands=listed) if name == "--help" else f"fedadmm {__version__}")
        return 0
    if (command := command_of(argv)) is None:
        raise InputError(f"There is no command {name!r}. Use one of {', '.join(COMMANDS)}.")
    full = argparse.RawDescriptionHelpFormatter
    layout = full if "--help-all" in flags else getattr(command, "BriefHelp", full)
    parser = _Parser(f"fedadmm {name}", None, command.__doc__, formatter_class=layout)
    parser.allow_abbrev = False
    command.configure(parser)
    try:
        args = parser.parse_args(flags)
    except SystemExit:  # it has printed its help
        return 0
    taken = standard_stream(getattr(args, "out", None) or "") == 1  # by a table, which stays clean
    with redirect_stdout(sys.stderr if taken else sys.stdout):
        if hasattr(command, "run"):
            return command.run(args, world) or 0
        return world.from_root(lambda: command.run_on_root(args)) or 0


def add_options(
    parser: argparse.ArgumentParser, *groups: Any, only: Container[str] | None = None
) -> None:
    """Add the flags of option groups, with one section of --help per group they are made of.

    Those that are given arrive as text; ``checked(group, vars(args))`` converts and checks them.
    """
    for group in groups:
        declared = declarations(group)
        for part in group.__mro__[:-2]:
            section = parser.add_argument_group(part.__doc__.splitlines()[0].rstrip("."))
            for name in inspect.get_annotations(part):
                if name in declared and (only is None or name in only):
                    _add_flag(section, name, declared.pop(name), getattr(group, name))


def _add_flag(section: Any, name: str, declared: Declaration, default: Any) -> None:
    how = {"dest": name, "default": argparse.SUPPRESS, "help": declared.help.replace("%", "%%")}
    if declared.kind is SWITCH:
        typed = flag(f"no_{name}" if default else name)
        section.add_argument(typed, action="store_const", const=not default, **how)
    elif declared.kind.metavar:
        if default:
            how["help"] += f" (default: {_as_typed(default)})"
        alone = {} if declared.bare is None else {"nargs": "?", "const": True}
        section.add_argument(flag(name), metavar=declared.kind.metavar, **how, **alone)


def _as_typed(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(value)
    return f"{value:g}" if isinstance(value, float) else str(value)
