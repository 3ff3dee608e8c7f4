"""Flags from option declarations."""

import argparse
import inspect
from dataclasses import fields
from typing import Any

from fedadmm.options.declare import SWITCH, declarations, flag
from fedadmm.options.solver import FROM_PYTHON


def add_options(parser: argparse.ArgumentParser, options: Any) -> None:
    """Add the flags of an option group, with one section of --help per group it is made of.

    The values stay text; ``checked(options, vars(args))`` converts and checks them.
    """
    declared = declarations(options)
    defaults = {f.name: f.default for f in fields(options)}
    for group in options.__mro__[:-1]:
        names = [name for name in inspect.get_annotations(group) if name in declared]
        if not names:
            continue
        section = parser.add_argument_group(group.__doc__.splitlines()[0].rstrip("."))
        for name in names:
            one, default = declared.pop(name), defaults[name]
            if one.kind.metavar == FROM_PYTHON and one.kind is not SWITCH:
                continue
            text, negated = one.help.replace("%", "%%"), flag("no_" + name)
            how: dict[str, Any] = {"dest": name, "default": None, "help": text}
            if one.kind is SWITCH:
                action = "store_false" if default else "store_true"
                section.add_argument(negated if default else flag(name), action=action, **how)
                continue
            if default is not None and default is not False and default != ():
                how["help"] += f" (default: {_as_typed(default)})"
            if one.bare is not None:
                how |= {"nargs": "?", "const": True}
            section.add_argument(flag(name), metavar=one.kind.metavar, **how)


def _as_typed(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_as_typed, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
