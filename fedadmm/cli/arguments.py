"""Flags from option declarations."""

import argparse
import inspect
from collections.abc import Container
from typing import Any

from fedadmm.options.declare import declarations, flag
from fedadmm.options.kinds import SWITCH, Declaration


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
